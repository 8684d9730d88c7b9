#include "scheduler/planner/problem.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <stdexcept>

#include "scheduler/evaluate.h"
#include "scheduler/generators/generators.h"

namespace stagecraft::planner {

std::string_view name_of(Objective objective) {
  return objective == Objective::Span ? "span" : "makespan";
}

std::string_view name_of(Placement placement) {
  constexpr std::array<std::string_view, 3> kNames = {"linear", "loop", "v"};
  return kNames.at(static_cast<std::size_t>(placement));
}

const char* fixed_schedule_of(Placement placement) {
  constexpr std::array kNames = {"zb-h1", "interleaved-zb", "hanayo"};
  return kNames.at(static_cast<std::size_t>(placement));
}

std::vector<int> place_stages(Placement placement, int ranks, int chunks) {
  const generators::Problem shape = {.ranks = ranks};
  std::vector<int> rank_of(static_cast<std::size_t>(ranks) * chunks);
  for (int stage = 0; stage < std::ssize(rank_of); ++stage) {
    rank_of[stage] = placement == Placement::V ? shape.zigzag_rank(stage) : stage % ranks;
  }
  return rank_of;
}

Table Problem::empty_table() const {
  return {stages(), microbatches, std::vector<std::vector<Op>>(ranks())};
}

std::vector<std::vector<int>> Problem::stages_by_rank() const {
  std::vector<std::vector<int>> own(ranks());
  for (int stage = 0; stage < stages(); ++stage) own[rank_of[stage]].push_back(stage);
  return own;
}

bool Problem::may_offload(int stage) const {
  return costs.of(stage).offload && limits[rank_of[stage]] < kInfinity;
}

bool Problem::may_offload() const {
  for (int stage = 0; stage < stages(); ++stage) {
    if (may_offload(stage)) return true;
  }
  return false;
}

bool Problem::b_takes_memory(int stage) const {
  const StageCost& cost = costs.of(stage);
  return cost.held_after_b > cost.held_after_f && limits[rank_of[stage]] < kInfinity;
}

std::vector<double> Problem::earliest_starts(OpKind kind) const {
  std::vector<double> starts(stages());
  const int last = stages() - 1;
  for (int stage = 0; stage < last; ++stage) {
    starts[stage + 1] = starts[stage] + costs.of(stage).f + hop(stage);
  }
  if (kind == OpKind::F) return starts;
  starts[last] += costs.of(last).f;
  for (int stage = last; stage > 0; --stage) {
    starts[stage - 1] = starts[stage] + costs.of(stage).b + hop(stage - 1);
  }
  return starts;
}

std::vector<double> Problem::rank_starts() const {
  const std::vector<double> forwards = earliest_starts(OpKind::F);
  std::vector<double> starts(ranks());
  for (int stage = stages() - 1; stage >= 0; --stage) starts[rank_of[stage]] = forwards[stage];
  return starts;
}

bool Problem::has_fixed_starts() const {
  return std::ranges::all_of(stages_by_rank(), [&](const auto& own) { return own[0] < ranks(); });
}

double Problem::mean_op_time() const {
  double sum = 0;
  for (int stage = 0; stage < stages(); ++stage) {
    sum += costs.of(stage).f + costs.of(stage).time(OpKind::BW);
  }
  if (sum > 0) return sum / (3 * stages());
  return costs.latency > 0 ? costs.latency : 1;
}

std::optional<double> Problem::time_quantum() const {
  constexpr int kFractionBits = 8;
  std::int64_t common = 0;
  for (const StageCost& cost : costs.stages) {
    for (const double time : {cost.f, cost.b, cost.w, cost.time(OpKind::Offload), costs.latency}) {
      const double ticks = std::ldexp(time, kFractionBits);
      if (ticks != std::floor(ticks) || ticks * forwards() > 0x1p49) return std::nullopt;
      common = std::gcd(common, std::llround(ticks));
    }
  }
  return std::ldexp(std::max<double>(common, 1), -kFractionBits);
}

void check_planned_size(int stages, int microbatches) {
  constexpr int kMostForwards = 1 << 17;
  if (std::int64_t{stages} * microbatches <= kMostForwards) return;
  throw std::invalid_argument(
      fmt::format("{} stages times {} microbatches is past the planner's limit of {}; use fewer, "
                  "or a named schedule",
                  stages, microbatches, kMostForwards));
}

void check_problem(const Problem& problem) {
  check_table_size(problem.ranks(), problem.stages(), problem.microbatches);
  check_planned_size(problem.stages(), problem.microbatches);
  check_costs(problem.costs, problem.stages());
  const auto [lowest, highest] = std::ranges::minmax(problem.rank_of);
  if (lowest < 0 || highest >= problem.ranks() ||
      std::ranges::any_of(problem.stages_by_rank(), &std::vector<int>::empty)) {
    throw std::invalid_argument(fmt::format(
        "there are limits for {} ranks, and stages on ranks {} to {}; give each rank a limit and "
        "at least one stage",
        problem.ranks(), lowest, highest));
  }
  for (const double limit : problem.limits) {
    if (limit >= 0) continue;
    throw std::invalid_argument(fmt::format("a memory limit is {}; give 0 or more", limit));
  }
}

bool suits(const Table& table, const Problem& problem) {
  if (table.ranks() != problem.ranks() || table.stages != problem.stages() ||
      table.microbatches != problem.microbatches) {
    return false;
  }
  std::vector<std::array<int, 3>> done(table.stages);  // how many F, B and W ops
  for (int rank = 0; rank < table.ranks(); ++rank) {
    for (const auto& [stage, microbatch, kind] : table.rows[rank]) {
      if (problem.rank_of[stage] != rank) return false;
      if (!is_compute(kind) && !problem.costs.of(stage).offload) return false;
      for (const OpKind part : kPasses) {
        const bool runs = kind == part || (kind == OpKind::BW && part != OpKind::F);
        if (runs && done[stage].at(static_cast<std::size_t>(part))++ != microbatch) return false;
      }
    }
  }
  return true;
}

Score score_of(double makespan, double span, Objective objective) {
  return objective == Objective::Span ? Score{span, makespan} : Score{makespan, span};
}

Score score_of(const Table& table, const Problem& problem) {
  const Evaluation result = evaluate(table, problem.costs);
  if (!std::ranges::equal(result.peak_memory, problem.limits, generators::fits)) return {};
  return score_of(result.makespan, result.span, problem.objective);
}

}  // namespace stagecraft::planner
