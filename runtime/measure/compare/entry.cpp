#include "runtime/measure/compare/entry.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "scheduler/evaluate.h"
#include "scheduler/formulas.h"
#include "scheduler/listed_costs.h"
#include "scheduler/schedules.h"

namespace stagecraft::compare {
namespace {

// The costs of a pipeline as the papers idealise it: the whole model divides exactly into the
// stages' shares, and hops are free.
Costs ideal_costs(const Workload& workload, const std::vector<double>& shares) {
  const StageCost whole =
      stage_costs(workload, {0, static_cast<int>(workload.layers.size())}).of(0);
  const double sum = std::accumulate(shares.begin(), shares.end(), 0.0);
  Costs costs{.stages = std::vector<StageCost>(shares.size(), whole)};
  for (std::size_t stage = 0; stage < shares.size(); ++stage) {
    for (double StageCost::*part : kAdditiveCosts) costs.stages[stage].*part *= shares[stage] / sum;
  }
  return costs;
}

void idealise(Entry& entry, const Variant& variant, const Layout& layout) {
  const std::string& name = variant.name;
  const ScheduleRequest request{
      .ranks = layout.table.ranks(),
      .microbatches = layout.table.microbatches,
      .chunks = variant.chunks,
      .costs = ideal_costs(layout.workload, stage_shares(name, layout.table.stages))};
  // Some generators fit their order to the costs, so the ideal table is generated anew.
  const auto [makespan, span, work, peaks] =
      evaluate(variant.table ? layout.table : make_schedule(name, request), request.costs);
  entry.levels[kTable] = {makespan, makespan, span, work};
  for (const double bytes : peaks) entry.levels[kTable]->activations.push_back(std::llround(bytes));
  if (variant.table) return;
  if (const std::optional<Formula> formula = closed_formula(name, request)) {
    entry.levels[kFormula] = {.step = formula->span(),
                              .span = formula->span(),
                              .work = formula->work,
                              .activations = {std::llround(formula->peak_memory)}};
  }
}

}  // namespace

Figures figures_of(const StepSummary& summary, std::vector<std::int64_t> activations) {
  const double work = std::ranges::max(summary.ranks, {}, &StepSummary::Rank::compute).compute;
  return {summary.step, summary.makespan,       summary.span,
          work,         std::move(activations), summary.ranks};
}

double Entry::tokens_per_second(const Figures& figures) const {
  return static_cast<double>(setting.microbatch_size * setting.seq) * setting.microbatches *
         setting.replicas / figures.step;
}

std::optional<double> Entry::error() const {
  if (!levels[kMeasured]) return std::nullopt;
  return levels[kSimulated]->step / levels[kMeasured]->step - 1;
}

Timeline predict(Entry& entry, const Variant& variant, const Layout& layout,
                 const Timings& timings) {
  idealise(entry, variant, layout);
  entry.split = blocks_of(layout.split);
  std::vector<std::int64_t> activations;
  activations.reserve(layout.table.ranks());
  for (int rank = 0; rank < layout.table.ranks(); ++rank)
    activations.push_back(entry.memory.emplace_back(layout.memory_of(rank)).activations);
  const StepSpans spans = predict_step(layout, timings);
  entry.levels[kSimulated] = figures_of(summarize(layout.plan, spans), activations);
  return timeline_of(layout.plan, spans);
}

}  // namespace stagecraft::compare
