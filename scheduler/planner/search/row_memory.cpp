#include "scheduler/planner/search/row_memory.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "scheduler/generators/generators.h"

namespace stagecraft::planner {

MemoryRules::MemoryRules(const Problem& problem)
    : first_forwards(problem.earliest_starts(OpKind::F)),
      first_backwards(problem.earliest_starts(OpKind::B)),
      limits(problem.limits) {
  // If sums of times are not exact, a margin keeps an offload from ending just as its memory is
  // needed.
  const double margin = problem.time_quantum() ? 1 : 1 + 1e-8;
  const int sharing = std::min(problem.costs.ranks_per_channel, problem.ranks());
  double slowest = 0;
  for (const StageCost& cost : problem.costs.stages) {
    slowest = std::max(slowest, cost.time(OpKind::Offload));
  }
  for (int stage = 0; stage < problem.stages(); ++stage) {
    StageCost& cost = costs.emplace_back(problem.costs.of(stage));
    if (cost.offload) cost.offload = margin * (*cost.offload + (sharing - 1) * slowest);
  }
}

int find_backward(std::span<const Op> cells, int first, const Op& op) {
  int column = first;
  while (column < std::ssize(cells) &&
         !(is_backward(cells[column].kind) && same_activation(cells[column], op))) {
    ++column;
  }
  return column;
}

MemoryRow::MemoryRow(const MemoryRules& rules, int rank, std::vector<Op> cells)
    : rules_(&rules), limit_(rules.limits[rank]), cells_(std::move(cells)) {
  follow_to_first_excess(0);
}

// Moves the state past a cell, and sets `need` to the most memory that the rank may hold during
// that cell. Returns the earliest column whose offload or reload may still be unfinished.
int MemoryRow::advance(int column, State& state, double& need) const {
  const Op& op = cells_[column];
  const StageCost& cost = rules_->costs[op.stage];
  const double duration = cost.time(op.kind);
  const double before = state.level;
  state.level += cost.memory_change(op.kind);
  need = 0;
  if (!is_compute(op.kind)) {
    state.backlog += duration;
    return column;
  }
  double wait = 0;
  if (op.microbatch == 0 && op.kind != OpKind::W) {
    const auto& earliest = op.kind == OpKind::F ? rules_->first_forwards : rules_->first_backwards;
    wait = std::max(0.0, earliest[op.stage] - state.clock);
  }
  // The channel may be working on any of its unfinished transfers, so each case is checked. An F
  // takes its memory only after its wait.
  const double taken = op.kind == OpKind::F ? cost.held_after_f : 0;
  need = before + taken;
  double held = before;
  int reach = column;
  for (double left = state.backlog; left > 0 && reach > 0;) {
    const Op& earlier = cells_[--reach];
    if (is_compute(earlier.kind)) continue;
    const StageCost& moved = rules_->costs[earlier.stage];
    if (earlier.kind == OpKind::Offload) held += moved.held_after_f;
    need = std::max(need, held + (left > wait ? taken : 0));
    if (earlier.kind == OpKind::Reload) {
      held -= moved.held_after_f;
      if (same_activation(earlier, op)) wait = std::max(wait, left);
    }
    left -= moved.time(earlier.kind);
  }
  state.backlog = std::max(0.0, state.backlog - wait - duration);
  state.clock += wait + duration;
  return reach;
}

void MemoryRow::follow_to_first_excess(int first) {
  states_.resize(cells_.size() + 1);
  for (excess_at_ = first; excess_at_ < std::ssize(cells_); ++excess_at_) {
    double need = 0;
    advance(excess_at_, states_[excess_at_ + 1] = states_[excess_at_], need);
    if (!generators::fits(need, limit_)) return;
  }
  excess_at_ = kNowhere;
}

bool MemoryRow::replace(int first, int count, std::span<const Op> others) {
  old_cells_.assign(cells_.begin() + first, cells_.begin() + first + count);
  splice(cells_, first, count, others);
  const int end = first + std::ssize(others);
  const int shift = count - std::ssize(others);  // added to a later column, gives its old index
  const double rounding = 1e-12 * states_.back().clock;

  new_states_.clear();
  State state = states_[first];
  for (int column = first; column < std::ssize(cells_); ++column) {
    double need = 0;
    const int reach = advance(column, state, need);
    if (!generators::fits(need, limit_)) {
      splice<Op>(cells_, first, end - first, old_cells_);
      return false;
    }
    new_states_.push_back(state);
    if (column + 1 < end) continue;
    const State& old = states_[column + 1 + shift];
    const bool has_drained =
        state.backlog == 0 || (reach >= end && is_compute(cells_[column].kind));
    const bool clock_is_moot = std::min(state.clock, old.clock) >= rules_->first_backwards[0];
    if (has_drained && std::abs(state.backlog - old.backlog) <= rounding &&
        (clock_is_moot || std::abs(state.clock - old.clock) <= rounding)) {
      break;
    }
  }
  splice<State>(states_, first + 1, std::ssize(new_states_) + shift, new_states_);
  return true;
}

// Offloads one activation that lowers the memory needed at `column`, and returns false if there is
// none. It takes the most recent such activation, because that one is needed last.
bool MemoryRow::offload_one_before(int column, bool prefetches) {
  const auto need_at = [&](int first, int last) {
    State state = states_[first];
    double need = 0;
    for (int next = first; next <= last; ++next) advance(next, state, need);
    return need;
  };
  const double old_need = need_at(column, column);
  constexpr int kFurthestBack = 256;
  std::vector<Op> gone;  // offloaded already, or past their B
  for (int forward = column - 1; forward >= std::max(0, column - kFurthestBack); --forward) {
    const Op op = cells_[forward];
    if (op.kind == OpKind::Offload || is_backward(op.kind)) gone.push_back(op);
    const auto is_this = [&](const Op& other) { return same_activation(op, other); };
    if (op.kind != OpKind::F || !rules_->costs[op.stage].offload ||
        std::ranges::any_of(gone, is_this)) {
      continue;
    }
    const int backward = find_backward(cells_, column, op);
    if (backward == column) continue;
    cells_.insert(cells_.begin() + forward + 1, {op.stage, op.microbatch, OpKind::Offload});
    if (need_at(forward + 1, column + 1) < old_need) {
      int reload = backward + 1;
      for (double lead = prefetches ? rules_->costs[op.stage].time(OpKind::Reload) : 0;
           lead > 0 && reload > column + 2;) {
        const Op& passed = cells_[--reload];
        if (is_compute(passed.kind)) lead -= rules_->costs[passed.stage].time(passed.kind);
      }
      cells_.insert(cells_.begin() + reload, {op.stage, op.microbatch, OpKind::Reload});
      follow_to_first_excess(forward + 1);
      return true;
    }
    cells_.erase(cells_.begin() + forward + 1);
  }
  return false;
}

void MemoryRow::offload_to_fit(bool prefetches, const Budget& budget) {
  while (!fits() && !budget.is_interrupted() && offload_one_before(excess_at_, prefetches)) {
  }
}

void MemoryRow::simplify(const Budget& budget) {
  for (int column = 0; fits() && column < std::ssize(cells_); ++column) {
    const auto [stage, microbatch, kind] = cells_[column];
    if (kind != OpKind::BW) continue;
    replace(column, 1,
            std::array{Op{stage, microbatch, OpKind::B}, Op{stage, microbatch, OpKind::W}});
  }

  std::vector<Op> kept;
  for (int column = std::ssize(cells_) - 1; fits() && column >= 0; --column) {
    const Op op = cells_[column];
    if (op.kind != OpKind::Offload) continue;
    if (budget.is_interrupted()) return;
    const int backward = find_backward(cells_, column, op);
    kept.assign(cells_.begin() + column, cells_.begin() + backward);
    std::erase_if(kept, [&](const Op& other) { return same_activation(op, other); });
    replace(column, backward - column, kept);
  }
}

}  // namespace stagecraft::planner
