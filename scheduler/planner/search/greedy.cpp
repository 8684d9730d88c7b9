#include <algorithm>
#include <functional>
#include <optional>
#include <queue>
#include <tuple>

#include "scheduler/planner/search/starts.h"

namespace stagecraft::planner {
namespace {

template <typename T>
using Lowest = std::priority_queue<T, std::vector<T>, std::greater<>>;
using Ready = std::tuple<bool, int, int>;  // whether it is an F, its microbatch, and its stage
// A time, the rank to wake then, and the op whose input arrives, if any.
using Event = std::tuple<double, int, std::optional<Ready>>;

struct Rank {
  Lowest<Ready> ready;
  double free_at = 0;
  int taken_on = 0;  // new microbatches started since its last backward
};

}  // namespace

Table greedy_table(const Problem& problem, int most, int burst) {
  const std::vector<std::vector<int>> own = problem.stages_by_rank();
  Table table = problem.empty_table();
  std::vector<Rank> ranks(problem.ranks());
  Lowest<Event> events;
  int admitted = 0;  // microbatches
  const auto deliver = [&](double time, bool forward, int microbatch, int stage) {
    events.emplace(time, problem.rank_of[stage], Ready(forward, microbatch, stage));
  };
  const auto start_next = [&](int index, double time) {
    Rank& rank = ranks[index];
    const auto [forward, microbatch, stage] = rank.ready.top();
    // At the burst limit the rank waits. Any ready backward or older microbatch would be ahead of
    // this op in the queue, so waiting blocks none of them.
    if (forward && stage == own[index][0] && rank.taken_on++ >= burst) return;
    if (!forward) rank.taken_on = 0;
    rank.ready.pop();
    const StageCost& cost = problem.costs.of(stage);
    table.rows[index].push_back({stage, microbatch, forward ? OpKind::F : OpKind::B});
    if (!forward) table.rows[index].push_back({stage, microbatch, OpKind::W});
    const double end = time + (forward ? cost.f : cost.b);
    rank.free_at = end + (forward ? 0 : cost.w);
    events.emplace(rank.free_at, index, std::nullopt);

    if (forward && stage + 1 < problem.stages()) {
      deliver(end + problem.hop(stage), true, microbatch, stage + 1);
    } else if (forward) {
      deliver(end, false, microbatch, stage);
    } else if (stage > 0) {
      deliver(end + problem.hop(stage - 1), false, microbatch, stage - 1);
    } else if (admitted < problem.microbatches) {
      deliver(end, true, admitted++, 0);
    }
  };

  while (admitted < std::min(most, problem.microbatches)) deliver(0, true, admitted++, 0);
  while (!events.empty()) {
    const double time = std::get<0>(events.top());
    std::vector<int> woken;
    for (; !events.empty() && std::get<0>(events.top()) == time; events.pop()) {
      const auto& [when, index, arrival] = events.top();
      if (arrival) ranks[index].ready.push(*arrival);
      woken.push_back(index);
    }
    for (const int index : woken) {
      if (ranks[index].free_at <= time && !ranks[index].ready.empty()) start_next(index, time);
    }
  }
  return table;
}

}  // namespace stagecraft::planner
