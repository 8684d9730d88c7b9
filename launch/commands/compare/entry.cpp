#include "launch/commands/compare/entry.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "scheduler/evaluate.h"
#include "scheduler/formulas.h"
#include "scheduler/schedules.h"

namespace stagecraft::compare {
namespace {

// As the papers idealise a pipeline: the whole model divides evenly, or by the shares that the
// schedule asks for, and hops are free.
Costs ideal_costs(const Workload& workload, const std::vector<double>& shares) {
  const StageCost whole =
      stage_costs(workload, {0, static_cast<int>(workload.layers.size())}).of(0);
  const double sum = std::accumulate(shares.begin(), shares.end(), 0.0);
  Costs costs{.stages = std::vector<StageCost>(shares.size(), whole)};
  for (std::size_t stage = 0; stage < shares.size(); ++stage) {
    for (double StageCost::*part : {&StageCost::f, &StageCost::b, &StageCost::w,
                                    &StageCost::held_after_f, &StageCost::held_after_b}) {
      costs.stages[stage].*part *= shares[stage] / sum;
    }
  }
  return costs;
}

Figures figures_of(const Formula& formula) {
  return {.step = formula.span(),
          .span = formula.span(),
          .work = formula.work,
          .activations = {std::llround(formula.peak_memory)}};
}

Figures figures_of(const Evaluation& evaluation) {
  Figures figures{evaluation.makespan, evaluation.makespan, evaluation.span, evaluation.work};
  for (const double bytes : evaluation.peak_memory)
    figures.activations.push_back(std::llround(bytes));
  return figures;
}

void idealise(Entry& entry, const Candidate& candidate, const Layout& layout) {
  const Table& table = layout.table;
  if (candidate.table) {
    const Costs costs = ideal_costs(layout.workload, std::vector<double>(table.stages, 1));
    entry.levels[kTable] = figures_of(evaluate(table, costs));
    return;
  }
  // Some schedules fit their order to the costs, so the ideal table is made anew.
  const std::string& name = candidate.schedule;
  const ScheduleRequest request{
      .ranks = table.ranks(),
      .microbatches = table.microbatches,
      .chunks = candidate.chunks,
      .costs = ideal_costs(layout.workload, stage_shares(name, table.stages))};
  entry.levels[kTable] = figures_of(evaluate(make_schedule(name, request), request.costs));
  if (const auto formula = closed_formula(name, request))
    entry.levels[kFormula] = figures_of(*formula);
}

}  // namespace

std::string Candidate::label() const {
  return chunks ? fmt::format("{} x{}", schedule, *chunks) : schedule;
}

std::int64_t Figures::peak_activations() const { return std::ranges::max(activations); }

Figures figures_of(const StepSummary& summary, std::vector<std::int64_t> activations) {
  return {.step = summary.step,
          .makespan = summary.makespan,
          .span = summary.span,
          .work = std::ranges::max(summary.ranks, {}, &StepSummary::Rank::compute).compute,
          .activations = std::move(activations)};
}

std::optional<double> Entry::error() const {
  const std::optional<Figures>& simulated = levels[kSimulated];
  const std::optional<Figures>& measured = levels[kMeasured];
  if (!simulated || !measured) return std::nullopt;
  return simulated->step / measured->step - 1;
}

Timeline predict(Entry& entry, const Candidate& candidate, const Layout& layout,
                 const Timings& timings) {
  idealise(entry, candidate, layout);
  entry.stages = layout.table.stages;
  entry.split = blocks_of(layout.split);
  std::vector<std::int64_t> activations;
  for (int rank = 0; rank < layout.table.ranks(); ++rank) {
    entry.memory.push_back(layout.memory_of(rank));
    activations.push_back(entry.memory.back().activations);
  }
  const StepSpans spans = predict_step(layout, timings);
  const StepSummary summary = summarize(layout.plan, spans);
  entry.levels[kSimulated] = figures_of(summary, activations);
  entry.simulated_ranks = summary.ranks;
  return timeline_of(layout.plan, spans);
}

double Comparison::tokens_per_second(const Entry& entry, const Figures& figures) const {
  const Setting& setting = entry.setting;
  return static_cast<double>(setting.microbatch_size * seq) * setting.microbatches *
         setting.replicas / figures.step;
}

}  // namespace stagecraft::compare
