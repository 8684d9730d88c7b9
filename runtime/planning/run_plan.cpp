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

std::vector<Tier> wanted_tiers(const RunDescription& description, bool has_offload_cells) {
  const MemoryDescription& memory = description.memory;
  if (memory.tiers) return *memory.tiers;
  const bool offloads = memory.limit || memory.policy || has_offload_cells;
  if (offloads && description.purpose == Purpose::train) return {Tier::host};
  return {};
}

OffloadPolicy policy_of(const MemoryDescription& memory, bool has_offload_cells) {
  if (memory.policy) return *memory.policy;
  if (memory.limit) return OffloadPolicy::lifetime;
  return has_offload_cells ? OffloadPolicy::table : OffloadPolicy::adaptive;
}

// `auto` always needs a limit, and by default takes nine tenths of what is free.
std::optional<std::int64_t> limit_of(const RunDescription& description, Machine& machine) {
  if (description.memory.limit || !description.schedule.is_auto()) return description.memory.limit;
  const std::optional<std::int64_t> free = machine.free_bytes();
  return free ? std::optional(*free / 10 * 9) : std::nullopt;
}

// Sets the plan's layout, and returns whether it is within --memory-limit.
bool lay_out(RunPlan& plan, const RunDescription& description, ProcessGroup& group,
             const Timings& timings, double planner_seconds) {
  const LayoutRequest request =
      layout_request(description, plan.mesh, plan.batch.microbatches, plan.offload);
  plan.layout = choose_layout(group, *plan.model, request, timings, planner_seconds,
                              description.memory.recompute.value_or(Recompute::full));
  return !description.memory.limit || fits(plan.layout, plan.offload);
}

[[noreturn]] void refuse_limit(const RunPlan& plan, std::int64_t limit) {
  const std::int64_t needed = largest_total(plan.layout) + plan.memory.beside_layout();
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
    shape.batch = {
        {size.microbatch_size, choice.seq, machine.dtype()}, size.microbatches, shape.mesh.data};
    shape.model = std::make_shared<const Model>(choice.config, shape.batch.microbatch);
  });
  return shape;
}

RunPlan plan_run(const RunDescription& description, Machine& machine, RunShape shape) {
  RunPlan plan{std::move(shape)};
  const Model& model = *plan.model;
  const MemoryDescription& memory = description.memory;
  const std::vector<Tier> tiers = wanted_tiers(description, plan.has_offload_cells);
  const std::int64_t probe_bytes = kResidualsInALayer * model.residual().bytes();
  plan.offload.policy = policy_of(memory, plan.has_offload_cells);
  // Where only the limit can call for offload, the host tier is not probed until the limit does.
  const bool defers_probe = tiers == std::vector{Tier::host} && !plan.has_offload_cells &&
                            plan.offload.policy == OffloadPolicy::lifetime &&
                            !description.schedule.is_auto();
  if (!defers_probe) plan.offload.channels = machine.open_channels(tiers, memory, probe_bytes);

  const Timings estimates = typical_timings(model, machine.kind());
  plan.timings = machine.time(description, model, plan.notices);
  plan.timings_are_estimates = plan.timings == estimates;
  plan.memory = {StepBuffers::bytes_for(plan.batch, workload_of(model, {}).norm_tiles()),
                 machine.workspace_bytes()};
  if (const std::optional<std::int64_t> limit = limit_of(description, machine))
    plan.offload.limit = *limit - plan.memory.beside_layout();

  ProcessGroup& group = machine.group();
  const double seconds = description.schedule.is_auto() ? description.schedule.plan_seconds : 0;
  bool within_limit = lay_out(plan, description, group, plan.timings, seconds);
  if (defers_probe) {
    plan.offload.channels = machine.open_channels(
        tiers, memory, within_limit ? std::nullopt : std::optional(probe_bytes));
    within_limit = within_limit || lay_out(plan, description, group, plan.timings, seconds);
  }
  // Measured times and the planner's tables differ from run to run, and the buffers with them. A
  // layout that depends on neither has a need that the next run is sure to meet.
  if (!within_limit && (!plan.timings_are_estimates || seconds > 0)) {
    within_limit = lay_out(plan, description, group, estimates, 0);
    plan.layout.workload = workload_of(model, plan.timings, plan.layout.recompute);
  }
  if (!within_limit) refuse_limit(plan, memory.limit.value_or(0));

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
