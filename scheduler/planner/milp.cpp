#include "scheduler/planner/milp.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "scheduler/generators/offloads.h"
#include "scheduler/planner/bounds.h"
#include "scheduler/planner/milp/cbc.h"
#include "scheduler/planner/milp/formulation.h"

namespace stagecraft::planner {
namespace {

constexpr double kSlack = 1e-5;  // in mean op times; more than a solver's numerical error

// Throws std::invalid_argument unless the times give a valid table.
Table table_of(const Formulation& formulation, const Problem& problem,
               const std::vector<double>& values) {
  Timeline timeline = {std::vector<Timeline::Rank>(problem.ranks())};
  for (int microbatch = 0; microbatch < problem.microbatches; ++microbatch) {
    const auto add = [&](int stage, OpKind kind, const Linear& start) {
      Timeline::Rank& rank = timeline.ranks[problem.rank_of[stage]];
      const double begin = start.value(values) + (is_compute(kind) ? 0 : kSlack);
      const double end = begin + problem.costs.of(stage).time(kind) / formulation.unit;
      (is_compute(kind) ? rank.ops : rank.channel)
          .push_back({{stage, microbatch, kind}, begin, end});
    };
    for (int stage = 0; stage < problem.stages(); ++stage)
      add(stage, OpKind::F, formulation.activations[stage][microbatch].starts[kF]);
    for (int stage = problem.stages() - 1; stage >= 0; --stage) {
      const Formulation::Activation& own = formulation.activations[stage][microbatch];
      const bool is_fused = own.is_fused.value(values) > 0.5;
      add(stage, is_fused ? OpKind::BW : OpKind::B, own.starts[kB]);
      if (!is_fused) add(stage, OpKind::W, own.starts[kW]);
      if (own.is_offloaded.value(values) < 0.5) continue;
      add(stage, OpKind::Offload, own.offload_start);
      add(stage, OpKind::Reload, own.reload_start);
    }
  }
  // Ops that take no time can have equal times. The stable sort keeps those in the order in which
  // they were added above, which respects their dependencies.
  const auto middle = [](const TimedOp& timed) {
    return std::round((timed.start + timed.end) / kSlack);
  };
  Table table = problem.empty_table();
  for (int rank = 0; rank < problem.ranks(); ++rank) {
    Timeline::Rank& timed = timeline.ranks[rank];
    std::ranges::stable_sort(timed.ops, {}, middle);
    std::ranges::stable_sort(timed.channel, {}, middle);
    table.rows[rank] = generators::row_of(timed.ops, timed.channel);
  }
  validate(table);
  if (!suits(table, problem)) throw std::invalid_argument("its microbatches are out of order");
  return table;
}

// Whether the MILP's bound holds for every table. With an op that takes no time, a table may exceed
// its memory limit for an instant, and the MILP has no solution like that.
bool covers_all_tables(const Problem& problem) {
  return std::ranges::all_of(problem.costs.stages, [](const StageCost& cost) {
    return std::min({cost.f, cost.b, cost.w, cost.offload.value_or(1)}) > 0;
  });
}

}  // namespace

std::string mps_of(const Problem& problem, double ceiling) {
  const double unit = problem.mean_op_time();
  return formulate(problem, ceiling + kSlack * unit).model.to_mps(unit);
}

Table read_solution(const Problem& problem, std::string_view text) {
  // The variables that make a table have the same names under any ceiling.
  const Formulation formulation = formulate(problem, 0);
  const std::vector<double> values = formulation.model.parse_solution(text);
  try {
    Table table = table_of(formulation, problem, values);
    const double claimed = values[0] * formulation.unit;
    const double actual = score_of(table, problem).value;
    if (actual == kInfinity) throw std::invalid_argument("its table is over the memory limit");
    if (problem.costs.ranks_per_channel == 1 && actual > claimed * (1 + 1e-3)) {
      throw std::invalid_argument(fmt::format("its table takes {}, and not {}", actual, claimed));
    }
    return table;
  } catch (const std::invalid_argument& error) {
    const std::string_view why = error.what();
    throw std::invalid_argument(
        fmt::format("it does not solve this problem: {}; give the flags that wrote the model",
                    why.substr(0, why.find(';'))));
  }
}

MilpResult solve_milp(const Problem& problem, double known, int most_nodes, const Budget& budget) {
  const double unit = problem.mean_op_time();
  const double step = std::max(problem.time_quantum().value_or(0), 3 * kSlack * unit);
  const Formulation formulation = formulate(problem, known - step + kSlack * unit);
  const Solved solved = solve_with_cbc(formulation.model, step / unit - kSlack, most_nodes, budget);
  MilpResult result = {.is_complete = solved.is_complete && covers_all_tables(problem),
                       .binaries = formulation.model.binaries(),
                       .rows = static_cast<int>(formulation.model.rows().size()),
                       .nodes = solved.nodes};
  if (covers_all_tables(problem)) {
    // The solver skipped only solutions that improve on its best by less than `step`.
    const double best = solved.values.empty() ? known : solved.values[0] * unit;
    result.bound = tighten(
        std::min(solved.bound * unit - kSlack * unit, best - step + kSlack * unit / 2), problem);
  }
  try {
    if (!solved.values.empty()) result.table = table_of(formulation, problem, solved.values);
  } catch (const std::invalid_argument&) {  // NOLINT(bugprone-empty-catch): ops of no time tied
  }
  return result;
}

}  // namespace stagecraft::planner
