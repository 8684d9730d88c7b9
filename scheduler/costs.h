#pragma once

#include <optional>
#include <vector>

#include "scheduler/table.h"

namespace stagecraft {

// The costs of one microbatch on one stage. Times may be in any unit, and so may memory.
struct StageCost {
  double f = 1;
  double b = 1;
  double w = 1;
  double held_after_f = 1;  // memory held from the start of F to the end of B
  double held_after_b = 1;  // memory held from the end of B to the end of W
  // The time to move all of `held_after_f` in one direction. If it is absent, the generators and
  // the planner never offload this stage's activations, and any offloads and reloads in a given
  // table take no time.
  std::optional<double> offload;

  double time(OpKind kind) const {
    switch (kind) {
      case OpKind::F: return f;
      case OpKind::B: return b;
      case OpKind::W: return w;
      case OpKind::BW: return b + w;
      case OpKind::Offload:
      case OpKind::Reload: return offload.value_or(0);
    }
    return 0;
  }

  // The change that an op makes to its rank's memory. F and Reload make it when they start, and the
  // other ops when they end.
  double memory_change(OpKind kind) const {
    switch (kind) {
      case OpKind::F:
      case OpKind::Reload: return held_after_f;
      case OpKind::B: return held_after_b - held_after_f;
      case OpKind::W: return -held_after_b;
      case OpKind::BW:
      case OpKind::Offload: return -held_after_f;
    }
    return 0;
  }
};

struct Costs {
  std::vector<StageCost> stages = {StageCost{}};  // one for each stage, or one for all
  double latency = 0;                             // of a transfer between ranks
  // A channel is a rank's path to offload storage. This many neighbouring ranks share each one.
  int ranks_per_channel = 1;

  const StageCost& of(int stage) const { return stages[stages.size() == 1 ? 0 : stage]; }
  int channel_of(int rank) const { return rank / ranks_per_channel; }
  bool can_offload() const;
};

// Throws std::invalid_argument unless there is one StageCost for each stage or one for all, and
// every cost is finite and not negative.
void check_costs(const Costs& costs, int stages);

}  // namespace stagecraft
