#include "scheduler/generators/fill_gaps.h"

#include <algorithm>
#include <array>
#include <functional>
#include <optional>
#include <queue>
#include <span>
#include <utility>

#include "scheduler/dataflow.h"

namespace stagecraft::generators {
namespace {

// An op only ever moves ahead of its place in the plan, and only if the ops that it overtakes still
// fit in memory. The result therefore cannot deadlock.
class GapFiller {
 public:
  GapFiller(const Table& plan, const Problem& problem, const FillPolicy& policy)
      : problem_(problem),
        policy_(policy),
        flow_(plan),
        arrivals_(flow_.tensors(), kInfinity),
        started_(problem.stages),
        ranks_(problem.ranks) {
    for (int stage = problem.stages - 1; stage >= 0; --stage) {
      ranks_[problem.zigzag_rank(stage)].stages.push_back(stage);
    }
    for (int index = 0; index < problem.ranks; ++index) {
      Rank& rank = ranks_[index];
      rank.plan = plan.rows[index];
      rank.patience = policy.patience[index];
      rank.row.reserve(3 * rank.stages.size() * problem.microbatches);
    }
  }

  Filled run() {
    for (wakeups_.emplace(0, 0); !wakeups_.empty();) {
      const auto [now, index] = wakeups_.top();
      wakeups_.pop();
      if (ranks_[index].free_at > now) continue;
      if (const std::optional<Op> op = choose(ranks_[index], now)) start(index, *op, now);
    }
    Filled filled = {{problem_.stages, problem_.microbatches}};
    for (Rank& rank : ranks_) {
      filled.table.rows.push_back(std::move(rank.row));
      filled.spans.push_back(rank.free_at - rank.first_start);
      filled.patience_used.push_back(rank.patience_used);
    }
    return filled;
  }

 private:
  struct Rank {
    std::span<const Op> plan;  // the planned ops that are left
    std::vector<int> stages;   // in descending order
    std::vector<Op> row;
    std::queue<Op> weights;   // the W ops whose B has run, oldest first
    double held = 0;          // all memory that the rank holds
    double held_until_b = 0;  // the part that no W would free
    double first_start = 0;
    double free_at = 0;
    double idle = 0;
    double patience = 0;
    double patience_used = 0;
  };
  using Wakeup = std::pair<double, int>;  // time, rank

  const StageCost& cost(const Op& op) const { return problem_.costs.of(op.stage); }
  double change_until_b(const Op& op) const {
    if (op.kind == OpKind::W) return 0;
    return op.kind == OpKind::F ? cost(op).held_after_f : -cost(op).held_after_f;
  }
  bool has_room(const Rank& rank, const Op& op) const {
    return fits(rank.held + cost(op).memory_change(op.kind), policy_.memory_limit);
  }

  Op next(int stage, OpKind kind) const {
    return {stage, started_[stage][static_cast<int>(kind)], kind};
  }
  bool has_started(const Op& op) const {
    return op.microbatch < next(op.stage, op.kind).microbatch;
  }

  // When the input of an F or a B arrives. This is infinite until the op that produces it has
  // started.
  double arrival(const Op& op) const {
    const int input = flow_.input(op);
    if (input != Dataflow::kNone) return arrivals_[input];
    return op.kind == OpKind::F || has_started({op.stage, op.microbatch, OpKind::F}) ? 0
                                                                                     : kInfinity;
  }

  bool can_overtake(const Rank& rank, const Op& op, double now) const {
    if (op.microbatch == problem_.microbatches || arrival(op) > now || !has_room(rank, op)) {
      return false;
    }
    if (op.kind == OpKind::B) return true;
    constexpr std::size_t kMaxLookahead = 512;  // keeps the cost linear in the table's size
    double held = rank.held_until_b + change_until_b(op);
    for (const Op& planned : rank.plan.first(std::min(rank.plan.size(), kMaxLookahead))) {
      if (planned == op) return true;
      if (!has_started(planned)) held += change_until_b(planned);
      if (!fits(held, policy_.memory_limit)) return false;
    }
    return false;
  }

  // The most useful op that can start now and takes no more time than `longest`.
  std::optional<Op> filler(const Rank& rank, double now, double longest) const {
    const auto overtaker = [&](OpKind kind) -> std::optional<Op> {
      for (const int stage : rank.stages) {
        const Op op = next(stage, kind);
        if (cost(op).time(kind) <= longest && can_overtake(rank, op, now)) return op;
      }
      return std::nullopt;
    };
    if (const auto backward = overtaker(OpKind::B)) return backward;
    const bool has_weight = !rank.weights.empty() && cost(rank.weights.front()).w <= longest;
    if (policy_.filler == Filler::ForwardsFirst ||
        (policy_.filler == Filler::WeightsFirst && !has_weight)) {
      if (const auto forward = overtaker(OpKind::F)) return forward;
    }
    return has_weight ? std::optional(rank.weights.front()) : std::nullopt;
  }

  std::optional<Op> choose(Rank& rank, double now) const {
    // In the cool-down, when the rank's first stage has no F left, memory no longer forces a W to
    // keep its planned place.
    const bool cooling = next(rank.stages.back(), OpKind::F).microbatch == problem_.microbatches;
    while (!rank.plan.empty() &&
           (has_started(rank.plan[0]) || (cooling && rank.plan[0].kind == OpKind::W))) {
      rank.plan = rank.plan.subspan(1);
    }
    if (rank.plan.empty()) return filler(rank, now, kInfinity);
    if (cooling && policy_.hurry_cooldown) {
      const Op urgent = next(rank.stages.front(), OpKind::B);
      if (can_overtake(rank, urgent, now)) return urgent;
    }

    Op planned = rank.plan[0];
    if (planned.kind == OpKind::W || !has_room(rank, planned)) {
      if (!rank.weights.empty()) return rank.weights.front();
      if (planned.kind == OpKind::B) planned.kind = OpKind::BW;
    }
    const double gap = arrival(planned) - now;
    if (gap <= 0) return planned;
    if (const std::optional<Op> op = filler(rank, now, gap)) return op;

    if (policy_.spare_first_microbatch && planned.microbatch == 0) return {};
    if (policy_.spare_last_microbatch && planned.microbatch == problem_.microbatches - 1) return {};
    const std::optional<Op> overrun = filler(rank, now, kInfinity);
    const double idle_after_gap = rank.idle + (now - rank.free_at) + gap;
    if (!overrun || idle_after_gap > rank.patience) return overrun;
    rank.patience_used = idle_after_gap;
    return {};
  }

  void start(int index, const Op& op, double now) {
    Rank& rank = ranks_[index];
    if (rank.row.empty()) rank.first_start = rank.free_at = now;
    rank.row.push_back(op);
    rank.idle += now - rank.free_at;
    rank.free_at = now + cost(op).time(op.kind);
    rank.held += cost(op).memory_change(op.kind);
    rank.held_until_b += change_until_b(op);
    wakeups_.emplace(rank.free_at, index);

    auto& [forwards, backwards, weights] = started_[op.stage];
    forwards += op.kind == OpKind::F;
    backwards += op.kind == OpKind::B || op.kind == OpKind::BW;
    weights += op.kind == OpKind::W || op.kind == OpKind::BW;
    if (op.kind == OpKind::B) rank.weights.push({op.stage, op.microbatch, OpKind::W});
    op.kind == OpKind::W ? rank.weights.pop() : send(index, op, now);
  }

  void send(int sender, const Op& op, double now) {
    const int stage = op.stage + (op.kind == OpKind::F ? 1 : -1);
    if (stage < 0 || stage == problem_.stages) return;
    const int receiver = problem_.zigzag_rank(stage);
    const double time = ranks_[sender].free_at + (receiver == sender ? 0 : problem_.costs.latency);
    arrivals_[flow_.output(op)] = time;
    const double free_at = ranks_[receiver].free_at;
    if (free_at < time || free_at <= now) wakeups_.emplace(time, receiver);
  }

  const Problem& problem_;
  const FillPolicy& policy_;
  Dataflow flow_;
  std::vector<double> arrivals_;             // by tensor
  std::vector<std::array<int, 3>> started_;  // by stage: how many F, B and W ops
  std::vector<Rank> ranks_;
  std::priority_queue<Wakeup, std::vector<Wakeup>, std::greater<>> wakeups_;
};

}  // namespace

Filled fill_gaps(const Table& plan, const Problem& problem, const FillPolicy& policy) {
  return GapFiller(plan, problem, policy).run();
}

}  // namespace stagecraft::generators
