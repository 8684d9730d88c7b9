#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "scheduler/planner/budget.h"
#include "scheduler/planner/problem.h"

namespace stagecraft::planner {

// The data that every MemoryRow of a problem shares.
struct MemoryRules {
  explicit MemoryRules(const Problem& problem);

  // The costs by stage. An offload or reload is given the longest time that it can take on a shared
  // channel.
  std::vector<StageCost> costs;
  std::vector<double> first_forwards;  // by stage: the earliest start of microbatch 0
  std::vector<double> first_backwards;
  std::vector<double> limits;
};

// One rank's row, kept within its memory limit without looking at the other ranks.
//
// Memory depends on timing only through offloads, which free it when they end. Idle time lets a
// channel catch up, so the row is judged as if its only idle time were the wait for the first
// microbatch to pass through the pipeline. That overestimates memory, unless late inputs shorten
// this wait. A whole table is therefore still evaluated before it is kept.
class MemoryRow {
 public:
  MemoryRow(const MemoryRules& rules, int rank, std::vector<Op> cells);

  const std::vector<Op>& cells() const { return cells_; }
  bool fits() const { return excess_at_ == kNowhere; }

  // Replaces `count` cells with `others` if the row then still fits, and returns whether it did.
  // The row must fit beforehand. The time taken is proportional to the number of cells whose memory
  // the change affects.
  bool replace(int first, int count, std::span<const Op> others);

  // Adds offloads where the row exceeds its limit, until it fits or no offload would help. Each
  // reload goes directly before its B, or with `prefetches`, early enough to end before the B
  // starts.
  void offload_to_fit(bool prefetches, const Budget& budget);
  // Separates each BW into B and W, and then removes each offload, wherever the row still fits.
  void simplify(const Budget& budget);

 private:
  static constexpr int kNowhere = -1;

  struct State {         // the state before a cell
    double level = 0;    // the memory held once all queued offloads and reloads have ended
    double backlog = 0;  // the most time that those can still take
    double clock = 0;
  };

  int advance(int column, State& state, double& need) const;
  void follow_to_first_excess(int first);
  bool offload_one_before(int column, bool prefetches);

  const MemoryRules* rules_;
  double limit_;
  std::vector<Op> cells_;
  std::vector<State> states_;  // one more than cells; valid up to the first excess
  int excess_at_ = kNowhere;
  std::vector<Op> old_cells_;  // scratch
  std::vector<State> new_states_;
};

// Replaces `count` elements, from `first` on, with `others`.
template <typename T>
void splice(std::vector<T>& all, int first, int count, std::span<const T> others) {
  const auto end = all.begin() + first + count;
  if (const int more = std::ssize(others) - count; more > 0) {
    all.insert(end, more, T{});
  } else if (more < 0) {
    all.erase(end + more, end);
  }
  std::ranges::copy(others, all.begin() + first);
}

inline bool same_activation(const Op& one, const Op& other) {
  return one.stage == other.stage && one.microbatch == other.microbatch;
}
inline bool is_backward(OpKind kind) { return kind == OpKind::B || kind == OpKind::BW; }

// The column of the B or BW of that op's stage and microbatch, searching from `first`. Returns the
// number of cells if there is none.
int find_backward(std::span<const Op> cells, int first, const Op& op);

}  // namespace stagecraft::planner
