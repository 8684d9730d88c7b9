#include "scheduler/evaluate.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <queue>
#include <stdexcept>
#include <utility>

#include "scheduler/dataflow.h"

namespace stagecraft {
namespace {

// Times the offloads and reloads, in the order in which they ask for a channel. As a walk's gate,
// it holds back a backward until its reload is timed.
class Channels {
 public:
  Channels(const Table& table, const Costs& costs)
      : costs_(costs),
        microbatches_(table.microbatches),
        lanes_(table.ranks()),
        free_at_(table.ranks()),
        reloaded_at_(has_offloads(table) ? table.stages * table.microbatches : 0) {}

  bool in_use() const { return !reloaded_at_.empty(); }
  const std::vector<TimedOp>& ops(int rank) const { return lanes_[rank].ops; }

  void request(int rank, const Op& op, double earliest) {
    Lane& lane = lanes_[rank];
    lane.ops.push_back({op, earliest, earliest});
    if (op.kind == OpKind::Reload) reloaded_at_[index(op)] = kUntimed;
    if (lane.timed + 1 == lane.ops.size()) queue_next(rank);
  }

  double reloaded_at(const Op& op) const {
    const bool backward = op.kind == OpKind::B || op.kind == OpKind::BW;
    return in_use() && backward ? reloaded_at_[index(op)] : 0;
  }

  bool holds(const Op& op) const { return reloaded_at(op) == kUntimed; }

  // Times the earliest waiting request, and returns its rank. No earlier request can appear later,
  // because every rank that has ops left is waiting for one of the known requests.
  int open() {
    if (waiting_.empty()) return Dataflow::kNone;
    const auto [since, rank] = waiting_.top();
    waiting_.pop();
    Lane& lane = lanes_[rank];
    TimedOp& timed = lane.ops[lane.timed++];
    double& free_at = free_at_[costs_.channel_of(rank)];
    timed.start = std::max(since, free_at);
    timed.end = free_at = timed.start + costs_.of(timed.op.stage).time(timed.op.kind);
    if (timed.op.kind == OpKind::Reload) reloaded_at_[index(timed.op)] = timed.end;
    if (lane.timed < lane.ops.size()) queue_next(rank);
    return rank;
  }

 private:
  static constexpr double kUntimed = std::numeric_limits<double>::infinity();

  struct Lane {
    std::vector<TimedOp> ops;
    std::size_t timed = 0;
  };
  using Request = std::pair<double, int>;  // the time from which a rank has waited, and the rank

  int index(const Op& op) const { return op.stage * microbatches_ + op.microbatch; }

  void queue_next(int rank) {
    const Lane& lane = lanes_[rank];
    const double previous_end = lane.timed == 0 ? 0 : lane.ops[lane.timed - 1].end;
    waiting_.emplace(std::max(lane.ops[lane.timed].start, previous_end), rank);
  }

  const Costs& costs_;
  int microbatches_;
  std::vector<Lane> lanes_;
  std::vector<double> free_at_;      // by channel
  std::vector<double> reloaded_at_;  // by stage and microbatch
  std::priority_queue<Request, std::vector<Request>, std::greater<>> waiting_;
};

double memory_time(const TimedOp& timed) {
  return timed.op.kind == OpKind::F || timed.op.kind == OpKind::Reload ? timed.start : timed.end;
}

struct RankState {
  double first_start = -1;
  double free_at = 0;
  double work = 0;
  MemoryLevel memory = {0, 0};
  double peak = 0;

  // A memory level counts towards the peak only if it lasts for some time. That has the effect of
  // freeing memory before taking it, when both happen at the same instant.
  void change_memory(const TimedOp& timed, const Costs& costs, Timeline::Rank* drawn) {
    const double time = memory_time(timed);
    if (time > memory.time) peak = std::max(peak, memory.held);
    const double change = costs.of(timed.op.stage).memory_change(timed.op.kind);
    memory = {time, std::max(0.0, memory.held + change)};
    if (drawn == nullptr) return;
    if (!drawn->memory.empty() && drawn->memory.back().time == time) drawn->memory.pop_back();
    drawn->memory.push_back(memory);
  }
};

// Applies a rank's memory changes in order of time. At the same instant, the ops that take memory
// come first, so that an offload follows its F, a reload precedes its B, and no level is negative.
void follow_memory(RankState& state, Timeline::Rank& rank, const Costs& costs) {
  std::vector<TimedOp> ops = rank.ops;
  ops.insert(ops.end(), rank.channel.begin(), rank.channel.end());
  std::ranges::stable_sort(ops, {}, [](const TimedOp& timed) {
    const OpKind kind = timed.op.kind;
    return std::pair(memory_time(timed), kind != OpKind::F && kind != OpKind::Reload);
  });
  for (const TimedOp& timed : ops) state.change_memory(timed, costs, &rank);
}

}  // namespace

Evaluation evaluate(const Table& table, const Costs& costs, Timeline* timeline) {
  check_costs(costs, table.stages);
  const Dataflow flow(table);
  std::vector<double> made_at(flow.tensors());
  std::vector<RankState> states(table.ranks());
  Channels channels(table, costs);
  // With offloads, memory does not change in the order of the row. It is then computed afterwards,
  // from a timeline.
  Timeline own_timeline;
  if (timeline == nullptr && channels.in_use()) timeline = &own_timeline;
  if (timeline != nullptr) timeline->ranks.assign(table.ranks(), {});

  const auto time_op = [&](int rank, const Op& op, int sender) {
    RankState& state = states[rank];
    if (!is_compute(op.kind)) return channels.request(rank, op, state.free_at);
    const double duration = costs.of(op.stage).time(op.kind);
    double start = std::max(state.free_at, channels.reloaded_at(op));
    if (const int input = flow.input(op); input != Dataflow::kNone && sender != rank) {
      start = std::max(start, made_at[input] + costs.latency);
    }
    const TimedOp timed = {op, start, start + duration};

    if (op.kind != OpKind::W) made_at[flow.output(op)] = timed.end;
    if (state.first_start < 0) state.first_start = start;
    state.free_at = timed.end;
    state.work += duration;
    Timeline::Rank* drawn = timeline == nullptr ? nullptr : &timeline->ranks[rank];
    if (drawn != nullptr) drawn->ops.push_back(timed);
    if (!channels.in_use()) state.change_memory(timed, costs, drawn);
  };
  const auto visited = walk(table, time_op, channels);

  Evaluation result;
  result.peak_memory.reserve(table.ranks());
  for (int rank = 0; rank < table.ranks(); ++rank) {
    if (visited[rank] != table.rows[rank].size()) {
      throw std::logic_error("evaluate was given a table that deadlocks");
    }
    RankState& state = states[rank];
    if (timeline != nullptr && channels.in_use()) {
      timeline->ranks[rank].channel = channels.ops(rank);
      follow_memory(state, timeline->ranks[rank], costs);
    }
    result.makespan = std::max(result.makespan, state.free_at);
    result.span = std::max(result.span, state.free_at - state.first_start);
    result.work = std::max(result.work, state.work);
    result.peak_memory.push_back(state.peak);
  }
  return result;
}

}  // namespace stagecraft
