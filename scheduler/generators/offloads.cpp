#include "scheduler/generators/offloads.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <set>
#include <utility>

namespace stagecraft::generators {
namespace {

struct Activation {
  int rank;
  int forward;  // the columns of its F and its B
  int backward;
  Op offload;
  double made_at;
  double needed_at;
  double trip;  // the time of a copy in one direction

  Op reload() const { return {offload.stage, offload.microbatch, OpKind::Reload}; }
};

// The activations that could be offloaded, in the order in which their forwards end.
std::vector<Activation> candidates(const Table& table, const Timeline& timeline, const Costs& costs,
                                   const OffloadFilter& chosen) {
  std::vector<Activation> found;
  std::vector<int> forwards(static_cast<std::size_t>(table.stages) * table.microbatches);
  for (int rank = 0; rank < table.ranks(); ++rank) {
    const std::vector<TimedOp>& ops = timeline.ranks[rank].ops;
    for (int column = 0; column < std::ssize(ops); ++column) {
      const auto [stage, microbatch, kind] = ops[column].op;
      const StageCost& cost = costs.of(stage);
      if (kind == OpKind::W || !cost.offload || cost.held_after_f == 0 ||
          !chosen(stage, microbatch))
        continue;
      int& forward = forwards[stage * table.microbatches + microbatch];
      if (kind == OpKind::F) {
        forward = column;
      } else if (column > forward + 1 && ops[column].start - ops[forward].end > 2 * *cost.offload) {
        found.push_back({rank, forward, column, Op{stage, microbatch, OpKind::Offload},
                         ops[forward].end, ops[column].start, *cost.offload});
      }
    }
  }
  std::ranges::stable_sort(found, {}, &Activation::made_at);
  return found;
}

// The busy times of one channel.
class Calendar {
 public:
  // The earliest free slot from `start` on, and the latest that ends by `end`. Each search stops
  // once it passes `bound`, and then returns some time beyond the bound.
  double earliest_start(double start, double duration, double bound) const {
    auto next = busy_.upper_bound(start);
    if (next != busy_.begin()) start = std::max(start, std::prev(next)->second);
    for (; next != busy_.end() && next->first < start + duration && start <= bound; ++next) {
      start = next->second;
    }
    return start;
  }
  double latest_start(double end, double duration, double bound) const {
    for (auto before = std::make_reverse_iterator(busy_.lower_bound(end));
         before != busy_.rend() && before->second + duration > end && end >= bound; ++before) {
      end = before->first;
    }
    return end - duration;
  }

  void book(double start, double duration) {
    if (duration > 0) busy_[start] = start + duration;
  }

 private:
  std::map<double, double> busy_;  // from start to end
};

}  // namespace

Table with_hidden_offloads(const Table& table, const Timeline& timeline, const Costs& costs,
                           const OffloadFilter& chosen) {
  std::vector<Calendar> calendars(table.ranks());
  std::vector<std::vector<TimedOp>> channels(table.ranks());
  for (const Activation& held : candidates(table, timeline, costs, chosen)) {
    Calendar& calendar = calendars[costs.channel_of(held.rank)];
    const double out = calendar.earliest_start(held.made_at, held.trip, held.needed_at);
    const double back = calendar.latest_start(held.needed_at, held.trip, out);
    if (out + held.trip >= back) continue;
    calendar.book(out, held.trip);
    calendar.book(back, held.trip);
    channels[held.rank].push_back({held.offload, out, out + held.trip});
    channels[held.rank].push_back({held.reload(), back, back + held.trip});
  }
  Table result = {table.stages, table.microbatches};
  for (int rank = 0; rank < table.ranks(); ++rank) {
    std::ranges::stable_sort(
        channels[rank], {}, [](const TimedOp& timed) { return std::pair(timed.start, timed.end); });
    result.rows.push_back(row_of(timeline.ranks[rank].ops, channels[rank]));
  }
  return result;
}

Table with_forced_offloads(const Table& table, const Timeline& timeline, const Costs& costs,
                           const OffloadFilter& chosen, int lead) {
  // Each offload and reload gets the column of the compute op that it follows.
  using PlacedOp = std::pair<int, Op>;
  std::vector<std::vector<PlacedOp>> placed(table.ranks());
  for (const Activation& held : candidates(table, timeline, costs, chosen)) {
    const int before_reload = held.backward - 1 - lead;
    if (before_reload <= held.forward) continue;
    placed[held.rank].emplace_back(held.forward, held.offload);
    placed[held.rank].emplace_back(before_reload, held.reload());
  }
  const auto order = [](const PlacedOp& one) { return std::pair(one.first, one.second.kind); };
  Table result = {table.stages, table.microbatches};
  for (int rank = 0; rank < table.ranks(); ++rank) {
    for (int column = 0; const Op& op : table.rows[rank]) placed[rank].emplace_back(column++, op);
    std::ranges::stable_sort(placed[rank], {}, order);
    std::vector<Op>& row = result.rows.emplace_back();
    for (const auto& [column, op] : placed[rank]) row.push_back(op);
  }
  return result;
}

std::vector<Op> row_of(const std::vector<TimedOp>& compute, const std::vector<TimedOp>& channel) {
  std::vector<Op> row;
  row.reserve(compute.size() + channel.size());
  // Ops that take no time can have equal times, so times alone could misorder one activation's F,
  // offload, reload and B. These sets enforce that order.
  using Key = std::pair<int, int>;
  const auto key = [](const TimedOp& timed) { return Key(timed.op.stage, timed.op.microbatch); };
  std::set<Key> before_forward;
  std::set<Key> not_reloaded;
  for (const TimedOp& timed : channel) {
    (timed.op.kind == OpKind::Offload ? before_forward : not_reloaded).insert(key(timed));
  }
  auto next = channel.begin();
  for (const TimedOp& timed : compute) {
    const auto is_due = [&] {
      if (timed.op.kind != OpKind::F && not_reloaded.contains(key(timed))) return true;
      return next->start < timed.end && !before_forward.contains(key(*next));
    };
    for (; next != channel.end() && is_due(); ++next) {
      if (next->op.kind == OpKind::Reload) not_reloaded.erase(key(*next));
      row.push_back(next->op);
    }
    before_forward.erase(key(timed));
    row.push_back(timed.op);
  }
  return row;
}

}  // namespace stagecraft::generators
