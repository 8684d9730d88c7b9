#include "runtime/planning/run_plan.h"

#include <fmt/core.h>

#include <utility>

#include "runtime/execution/step_buffers.h"
#include "runtime/planning/choice.h"
#include "runtime/planning/estimates.h"
#include "runtime/training/batch_size.h"
#include "runtime/units.h"

namespace stagecraft {
namespace {

// A typical copy to a tier is one layer's activations, which are about this many residuals.
constexpr int kResidualsInALayer = 8;

LayoutRequest layout_request(const RunDescription& description, const Mesh& mesh, int microbatches,
                             const OffloadRequest& offload = {}) {
  const ScheduleDescription& schedule = description.schedule;
  return {.schedule = schedule.name,
          .table = schedule.table,
          .mesh = mesh,
          .microbatches = microbatches,
          .chunks = schedule.chunks,
          .blocks = schedule.blocks,
          .evaluates = description.data.validates() || description.purpose == Purpose::evaluate,
          .recompute = description.memory.recompute.value_or(Recompute::none),
          .sync = description.optimizer.sync,
          .offload = offload};
}

[[noreturn]] void refuse_limit(const RunPlan& plan, std::int64_t limit) {
  const std::int64_t needed = largest_total(plan.layout) + plan.beside_layout;
  throw AgreedFailure(
      fmt::format("--memory-limit is {} ({}), but this run cannot be planned in so little; give "
                  "--memory-limit {} ({}), or use {}{}a smaller --microbatch-size or more ranks",
                  limit, format_bytes(limit), needed, format_bytes_up(needed),
                  plan.offload.channels.empty() ? "--offload, " : "",
                  plan.layout.recompute == Recompute::none ? "--recompute, " : ""),
      /*bad_input=*/true);
}

}  // namespace

RunShape shape_run(const RunDescription& description, Machine& machine,
                   const std::function<std::int64_t()>& open_data) {
  const ModelChoice& choice = description.model;
  RunShape shape;
  machine.group().agree([&] {
    shape.mesh = description.mesh.over(machine.ranks());
    BatchSize size = choose_batch(description, machine.kind());
    validate(choice.config, {size.microbatch_size, choice.seq, machine.dtype()});
    shape.has_offload_cells =
        has_offloads(draft_of_choice(Model::layers_for(choice.config),
                                     layout_request(description, shape.mesh, size.microbatches)));
    if (open_data) {
      const std::int64_t tokens = open_data();
      size = choose_batch(description, machine.kind(), tokens);
      if (const auto notice = batch_notice(description, machine.kind(), tokens))
        shape.notices.push_back(*notice);
    }
    shape.batch = {{size.microbatch_size, choice.seq, machine.dtype()},
                   size.microbatches,
                   shape.mesh.pipelines()};
    shape.model = std::make_shared<const Model>(choice.config, shape.batch.microbatch);
  });
  return shape;
}

RunPlan plan_run(const RunDescription& description, Machine& machine, RunShape shape) {
  RunPlan plan{std::move(shape)};
  const Model& model = *plan.model;
  const MemoryDescription& memory = description.memory;
  const bool is_auto = description.schedule.is_auto();
  const bool offloads = description.purpose == Purpose::train &&
                        (memory.limit || memory.policy || plan.has_offload_cells);
  const auto tiers =
      memory.tiers.value_or(offloads ? std::vector{Tier::host} : std::vector<Tier>{});
  const std::int64_t probe_bytes = kResidualsInALayer * model.residual().bytes();
  const auto unlimited = plan.has_offload_cells ? OffloadPolicy::table : OffloadPolicy::adaptive;
  plan.offload.policy = memory.policy.value_or(memory.limit ? OffloadPolicy::lifetime : unlimited);
  // Where only the limit can call for offload, the host tier is not probed until the limit does.
  const bool defers_probe = tiers == std::vector{Tier::host} && !plan.has_offload_cells &&
                            plan.offload.policy == OffloadPolicy::lifetime && !is_auto;
  if (!defers_probe) plan.offload.channels = machine.open_channels(tiers, memory, probe_bytes);

  const Timings estimates = typical_timings(model, machine.kind());
  const Survey survey = machine.survey(description, model, plan.notices);
  plan.timings = survey.timings;
  plan.timings_are_estimates = plan.timings == estimates;
  plan.beside_layout =
      survey.workspace_bytes +
      StepBuffers::bytes_for(plan.batch, workload_of(model, {}).norm_tiles(plan.mesh));
  // `auto` always needs a limit, and by default takes nine tenths of what is free.
  std::optional<std::int64_t> limit = memory.limit;
  if (!limit && is_auto && survey.free_bytes) limit = *survey.free_bytes / 10 * 9;
  if (limit) plan.offload.limit = *limit - plan.beside_layout;

  const auto lay_out = [&](const Timings& timings, double planner_seconds) {
    const LayoutRequest request =
        layout_request(description, plan.mesh, plan.batch.microbatches, plan.offload);
    plan.layout = choose_layout(machine.group(), model, request, timings, planner_seconds,
                                memory.recompute.value_or(Recompute::full));
  };
  const auto exceeds_limit = [&] { return memory.limit && !fits(plan.layout, plan.offload); };
  const double seconds = is_auto ? description.schedule.plan_seconds : 0;
  lay_out(plan.timings, seconds);
  if (defers_probe) {
    const auto probed = exceeds_limit() ? std::optional(probe_bytes) : std::nullopt;
    plan.offload.channels = machine.open_channels(tiers, memory, probed);
    if (probed) lay_out(plan.timings, seconds);
  }
  // Measured times and the planner's tables differ from run to run, and the buffers with them. A
  // layout that depends on neither has a need that the next run is sure to meet.
  if (exceeds_limit() && (!plan.timings_are_estimates || seconds > 0)) {
    lay_out(estimates, 0);
    plan.layout.workload = workload_of(model, plan.timings, plan.layout.recompute);
  }
  if (exceeds_limit()) refuse_limit(plan, limit.value_or(0));

  if (description.purpose == Purpose::evaluate && plan.layout.evaluation)
    plan.layout.plan = *plan.layout.evaluation;
  return plan;
}

Layout RunPlan::layout_with(const Table& table) const {
  return {.table = table,
          .split = layout.split,
          .recompute = layout.recompute,
          .workload = layout.workload,
          .plan = lower(table, layout.split, layout.workload, mesh, Purpose::train,
                        {layout.plan.sync, offload, /*sharing_arena=*/&layout.plan}),
          .schedule = layout.schedule};
}

}  // namespace stagecraft
