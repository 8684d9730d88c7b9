#pragma once

#include <vector>

#include "scheduler/table.h"

namespace stagecraft {

struct TimedOp {
  Op op;
  double start;
  double end;
};

struct MemoryLevel {
  double time;
  double held;  // the memory held from this time on
};

// When each op of a table runs, whether evaluated, simulated or measured. Pictures draw these.
struct Timeline {
  struct Rank {
    std::vector<TimedOp> ops;         // the compute ops
    std::vector<MemoryLevel> memory;  // of activations
    std::vector<TimedOp> channel;     // the offloads and reloads, in order
  };
  std::vector<Rank> ranks;
};

}  // namespace stagecraft
