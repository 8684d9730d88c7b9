#pragma once

#include <array>
#include <cmath>
#include <span>
#include <vector>

#include "scheduler/planner/problem.h"
#include "scheduler/planner/search/row_memory.h"

namespace stagecraft::planner {

// A table's step time is the length of its longest path of dependent ops. A pipeline has thousands
// of paths of that same length, and a change that shortens just one of them gains nothing. The
// search therefore lowers a soft maximum over all paths instead: softness * log(sum of exp(length /
// softness)).
//
// The "head" of a point in the table is that soft maximum over the paths that lead to the point,
// and its "tail" is the same over the paths that leave it. Given the heads before a few cells and
// the tails after them, the paths through those cells can be summed from the cells alone.
class SoftPaths {
 public:
  static constexpr double kNoPath = -1e300;

  // The heads, or the tails, of a rank's compute and of its channel at one place in its row.
  struct Lanes {
    double compute = kNoPath;
    double channel = kNoPath;
  };

  // What ops of one stage and kind have in common.
  struct OpClass {
    double duration = 0;
    // The offset from an op's slot to the slot of its input's producer, and to that of its output's
    // consumer. Each is 0 unless that op is on another rank.
    int input = 0;
    int output = 0;
  };

  SoftPaths(const Problem& problem, const MemoryRules& rules);

  double softness() const { return softness_; }
  void set_softness(double softness);

  const OpClass& op_class(const Op& op) const {
    return op_classes_[kKinds * op.stage + static_cast<int>(op.kind)];
  }
  // An index for each F and each backward. An offload or a reload has the slot of its backward.
  int slot(const Op& op) const {
    return 2 * (op.stage * microbatches_ + op.microbatch) + (op.kind == OpKind::F ? 0 : 1);
  }

  // The soft maximum of two values, interpolated from a table.
  double join(double one, double other) const {
    const double larger = one > other ? one : other;
    const double place = std::abs(one - other) * steps_per_time_;
    if (place >= kSteps) return larger;
    const int step = static_cast<int>(place);
    return larger +
           softness_ * (excess_[step] + (place - step) * (excess_[step + 1] - excess_[step]));
  }

  // Moves the heads past an op, or the tails back before it, and records the op's own.
  void pass_forward(const Op& op, Lanes& heads);
  void pass_backward(const Op& op, Lanes& tails);

  // The soft maximum over the paths through these cells. It leaves the recorded heads and tails
  // unchanged.
  double through(std::span<const Op> cells, Lanes heads, const Lanes& tails);

 private:
  static constexpr int kKinds = 6;
  static constexpr int kStepsPerSoftness = 64;
  static constexpr int kSteps = 12 * kStepsPerSoftness;

  struct Slot {
    double head = kNoPath;  // at the op's end
    double tail = kNoPath;  // from its start
    double reloaded = kNoPath;
    bool reload_is_awaited = false;
  };

  void advance(const Op& op, Lanes& heads);

  int microbatches_;
  double latency_;
  double softness_ = 1;
  double steps_per_time_ = kStepsPerSoftness;
  std::array<double, kSteps + 1> excess_{};  // log(1 + exp(-x)), which a soft maximum adds
  std::vector<OpClass> op_classes_;
  std::vector<Slot> slots_;
};

}  // namespace stagecraft::planner
