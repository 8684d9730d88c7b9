#include <algorithm>
#include <functional>
#include <optional>
#include <queue>
#include <tuple>

#include "scheduler/planner/search/starts.h"

namespace stagecraft::planner {
namespace {

class Greedy {
 public:
  Greedy(const Problem& problem, int most, int burst)
      : problem_(problem),
        table_(problem.empty_table()),
        ready_(problem.ranks()),
        free_at_(problem.ranks()),
        taken_on_(problem.ranks()),
        own_(problem.stages_by_rank()),
        burst_(burst) {
    for (int count = 0; count < most; ++count) admit(0);
  }

  Table run() {
    while (!events_.empty()) {
      const double time = std::get<0>(events_.top());
      std::vector<int> woken;
      for (; !events_.empty() && std::get<0>(events_.top()) == time; events_.pop()) {
        const auto& [when, rank, arrival] = events_.top();
        if (arrival) ready_[rank].push(*arrival);
        woken.push_back(rank);
      }
      for (const int rank : woken) {
        if (free_at_[rank] <= time && !ready_[rank].empty()) start_next(rank, time);
      }
    }
    return std::move(table_);
  }

 private:
  template <typename T>
  using Lowest = std::priority_queue<T, std::vector<T>, std::greater<>>;
  using Ready = std::tuple<bool, int, int>;  // whether it is an F, its microbatch, and its stage
  // A time, the rank to wake then, and the op whose input arrives, if any.
  using Event = std::tuple<double, int, std::optional<Ready>>;

  void deliver(double time, bool forward, int microbatch, int stage) {
    events_.emplace(time, problem_.rank_of[stage], Ready(forward, microbatch, stage));
  }
  void admit(double time) {
    if (admitted_ < problem_.microbatches) deliver(time, true, admitted_++, 0);
  }

  void start_next(int rank, double time) {
    const auto [forward, microbatch, stage] = ready_[rank].top();
    // At the burst limit the rank waits. Any ready backward or older microbatch would be ahead of
    // this op in the queue, so waiting blocks none of them.
    if (forward && stage == own_[rank][0] && taken_on_[rank]++ >= burst_) return;
    if (!forward) taken_on_[rank] = 0;
    ready_[rank].pop();
    const StageCost& cost = problem_.costs.of(stage);
    std::vector<Op>& row = table_.rows[rank];
    row.push_back({stage, microbatch, forward ? OpKind::F : OpKind::B});
    if (!forward) row.push_back({stage, microbatch, OpKind::W});
    const double end = time + (forward ? cost.f : cost.b);
    free_at_[rank] = end + (forward ? 0 : cost.w);
    events_.emplace(free_at_[rank], rank, std::nullopt);

    if (forward && stage + 1 < problem_.stages()) {
      deliver(end + problem_.hop(stage), true, microbatch, stage + 1);
    } else if (forward) {
      deliver(end, false, microbatch, stage);
    } else if (stage > 0) {
      deliver(end + problem_.hop(stage - 1), false, microbatch, stage - 1);
    } else {
      admit(end);
    }
  }

  const Problem& problem_;
  Table table_;
  std::vector<Lowest<Ready>> ready_;  // by rank
  std::vector<double> free_at_;
  std::vector<int> taken_on_;  // by rank: new microbatches started since its last backward
  std::vector<std::vector<int>> own_;
  int burst_;
  Lowest<Event> events_;
  int admitted_ = 0;
};

}  // namespace

Table greedy_table(const Problem& problem, int most, int burst) {
  return Greedy(problem, most, burst).run();
}

}  // namespace stagecraft::planner
