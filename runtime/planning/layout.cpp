#include "runtime/planning/layout.h"

#include <fmt/core.h>

#include <algorithm>
#include <functional>

#include "runtime/require.h"
#include "scheduler/evaluate.h"
#include "scheduler/schedules.h"
#include "scheduler/simulation/simulate.h"

namespace stagecraft {
namespace {

constexpr std::int64_t kRefiningOps = 20'000'000;  // evaluated in all: a fraction of a second

bool is_generated(const LayoutRequest& request) {
  return !request.table && !names_table_file(request.schedule);
}

Table generate(const LayoutRequest& request, const Costs& costs) {
  return make_schedule(request.schedule,
                       {.ranks = request.mesh.pipeline,
                        .microbatches = request.microbatches.value_or(kFewestDefaultMicrobatches),
                        .chunks = request.chunks,
                        .costs = costs});
}

void require_match(const Table& table, const LayoutRequest& request) {
  const std::string has = fmt::format("the table '{}' has", request.schedule);
  require(table.ranks() == request.mesh.pipeline,
          "{} {} rows, one for each rank of a pipeline, but a pipeline here has {}; start it with "
          "`mpirun -np {}`",
          has, table.ranks(), request.mesh.pipeline, table.ranks() * request.mesh.pipelines());
  const int microbatches = request.microbatches.value_or(table.microbatches);
  require(microbatches == table.microbatches,
          "{} {} microbatches, but --microbatches is {}; leave that flag out", has,
          table.microbatches, microbatches);
  require(!request.chunks || std::int64_t{*request.chunks} * table.ranks() == table.stages,
          "{} {} stages on {} ranks, but --chunks is {}; leave that flag out", has, table.stages,
          table.ranks(), request.chunks.value_or(0));
}

// Evens out the stages, then moves layers while the evaluator finds the step shorter for it.
Split choose_split(const Table& table, const Workload& workload,
                   const std::vector<double>& shares) {
  const std::vector<double> costs = layer_seconds(workload);
  Split split = balanced_split(costs, shares);
  const bool uneven_by_design =
      std::ranges::adjacent_find(shares, std::not_equal_to{}) != shares.end();
  if (uneven_by_design) return split;
  const auto makespan = [&](const Split& candidate) {
    return evaluate(table, stage_costs(workload, candidate)).makespan;
  };
  const std::int64_t ops = std::int64_t{3} * table.stages * table.microbatches + std::ssize(costs);
  return refined_split(std::move(split), makespan, kRefiningOps / ops);
}

}  // namespace

Table draft_table(int layers, const LayoutRequest& request) {
  Table table;
  if (is_generated(request)) {
    table = generate(request, {.stages = {{.offload = 0}}});
  } else {
    table = request.table ? *request.table : read_table(request.schedule);
    require_match(table, request);
  }
  require_enough_layers(layers, table.stages);
  if (!request.blocks.empty()) split_from_blocks(request.blocks, layers, table.stages);
  return table;
}

Layout make_layout(const Model& model, const LayoutRequest& request, const Timings& timings) {
  Layout layout{.table = draft_table(model.layer_count(), request),
                .recompute = request.recompute,
                .workload = workload_of(model, timings, request.recompute),
                .schedule = request.schedule};
  const int stages = layout.table.stages;
  if (!request.blocks.empty()) {
    layout.split = split_from_blocks(request.blocks, model.layer_count(), stages);
  } else {
    layout.split = choose_split(layout.table, layout.workload,
                                is_generated(request) ? stage_shares(request.schedule, stages)
                                                      : std::vector<double>(stages, 1));
  }
  if (is_generated(request))
    layout.table = generate(request, costs_of(layout.workload, layout.split, request.offload));
  const Mesh& mesh = request.mesh;
  if (request.evaluates) {
    layout.evaluation = lower(layout.table, layout.split, layout.workload, mesh, Purpose::evaluate);
  }
  layout.plan = lower(layout.table, layout.split, layout.workload, mesh, Purpose::train,
                      {.sync = request.sync,
                       .offload = request.offload,
                       .sharing_arena = layout.evaluation ? &*layout.evaluation : nullptr});
  return layout;
}

Costs costs_of(const Workload& workload, const Split& split, const OffloadRequest& offload) {
  Costs costs = stage_costs(workload, split);
  if (offload.channels.empty()) return costs;
  const TierChannel& channel = offload.channels.front();
  for (StageCost& stage : costs.stages) {
    stage.offload =
        (channel.store_seconds(stage.held_after_f) + channel.load_seconds(stage.held_after_f)) / 2;
  }
  return costs;
}

StepSpans predict_step(const Layout& layout, const Timings& timings) {
  return simulate(layout.plan, layout.workload, timings.optimizer, timings.network);
}

}  // namespace stagecraft
