#include "runtime/planning/offline/problems.h"

#include <algorithm>
#include <utility>

#include "runtime/planning/estimates.h"
#include "runtime/planning/run_plan.h"
#include "runtime/require.h"
#include "scheduler/schedules.h"

namespace stagecraft::offline {
namespace {

using planner::Placement;

int chunks_of(const PlanRequest& request, int ranks) {
  const bool is_fixed = request.placement == "linear" || request.placement == "v";
  const int usual = request.placement == "linear" || request.placement == "auto" ? 1 : 2;
  const int listed = request.costs.stages_listed();
  const bool lists_tell = !is_fixed && listed > 1 && listed >= ranks;
  const int chunks = request.chunks.value_or(lists_tell ? listed / ranks : usual);
  require(!is_fixed || chunks == usual,
          "--chunks is {}, but --placement {} has {} on a rank; leave it out", chunks,
          request.placement, usual == 1 ? "one stage" : "two stages");
  return chunks;
}

}  // namespace

ProblemBuilder::ProblemBuilder(PlanRequest request) : request_(std::move(request)) {
  ranks_ = request_.ranks.value_or(profiled_ranks(request_.source).value_or(kUsualRanks));
  std::optional<BatchSize> batch;  // as `train` would choose it
  if (has_model()) batch = choose_batch(*request_.run, Machine(request_.source, ranks_).kind());
  microbatches_ = request_.microbatches.value_or(batch ? batch->microbatches : 2 * ranks_);
  chunks_ = chunks_of(request_, ranks_);
  check_table_size(ranks_, std::int64_t{ranks_} * chunks_, microbatches_);
  planner::check_planned_size(ranks_ * chunks_, microbatches_);
  const auto limits = std::ssize(request_.memory_limits);
  require(limits <= 1 || limits == ranks_,
          "--memory-limit has {} numbers; give one, or one for each of the {} ranks", limits,
          ranks_);
  if (batch) fix_batch(batch->microbatch_size);
}

// A default size is halved, down to the model's base size, until 1F1B fits in the memory limit. A
// profile holds for only one size, which therefore stays.
void ProblemBuilder::fix_batch(std::int64_t usual_size) {
  ModelChoice& model = request_.run->model;
  const std::vector<double>& limits = request_.memory_limits;
  const bool may_shrink =
      !model.microbatch_size && !profiled_ranks(request_.source) && !limits.empty();
  request_.run->batch.microbatches = microbatches_;
  std::int64_t& size = model.microbatch_size.emplace(usual_size);
  while (may_shrink && size > model.base_microbatch.samples &&
         static_cast<double>(largest_total(layout_for("1f1b", std::nullopt))) >
             std::ranges::min(limits)) {
    size /= 2;
  }
}

Layout ProblemBuilder::layout_for(const std::string& schedule, std::optional<int> chunks) const {
  RunDescription description = *request_.run;
  description.schedule = {.name = schedule, .chunks = chunks};
  Machine machine(request_.source, ranks_);
  return plan_run(description, machine).layout;
}

Stages ProblemBuilder::stages_for(const std::string& schedule, std::optional<int> chunks) const {
  if (!has_model()) {
    const int stages = schedule_shape(schedule, {ranks_, microbatches_, chunks}).stages;
    const std::vector<double> shares = stage_shares(schedule, stages);
    if (stages == ranks_ * chunks_) return {request_.costs.resolve(shares)};
    return {recut(request_.costs.resolve(std::vector<double>(ranks_ * chunks_, 1)), shares)};
  }
  const Layout layout = layout_for(schedule, chunks);
  Stages stages = {stage_costs(layout.workload, layout.split), blocks_of(layout.split)};
  stages.costs.ranks_per_channel = request_.costs.ranks_per_channel;
  for (StageCost& cost : stages.costs.stages) {
    if (request_.offload_bandwidth) cost.offload = cost.held_after_f / *request_.offload_bandwidth;
  }
  for (int rank = 0; rank < ranks_; ++rank) {
    const RankMemory memory = layout.memory_of(rank);
    stages.fixed_memory.push_back(static_cast<double>(memory.total() - memory.activations));
  }
  return stages;
}

// The planner's limits are on the activations alone.
std::vector<double> ProblemBuilder::limits_for(const Stages& stages) const {
  std::vector<double> limits = request_.memory_limits;
  if (limits.empty()) limits = {device_capacity(request_.source)};
  limits.resize(ranks_, limits[0]);
  for (std::size_t rank = 0; rank < stages.fixed_memory.size(); ++rank)
    limits[rank] = std::max(0.0, limits[rank] - stages.fixed_memory[rank]);
  return limits;
}

std::vector<PlacedProblem> ProblemBuilder::problems(bool may_recut) const {
  const bool any_placement = request_.placement == "auto";
  const bool any_chunks = any_placement && (may_recut || (has_model() && !request_.chunks));
  std::vector<PlacedProblem> found;
  for (const Placement placement : {Placement::Linear, Placement::V, Placement::Loop}) {
    const int own = placement == Placement::Linear ? 1 : 2;
    const int chunks = placement == Placement::Loop && (chunks_ > 1 || !any_chunks) ? chunks_ : own;
    if (request_.placement != name_of(placement)) {
      if (!any_placement || (chunks != chunks_ && !any_chunks)) continue;
      if (placement == Placement::Loop && chunks == 1) continue;  // the same as linear
      if (!found.empty() && has_model() &&
          ranks_ * chunks > Model::layers_for(request_.run->model.config))
        continue;
    }
    Stages stages = stages_for(planner::fixed_schedule_of(placement), chunks);
    planner::Problem problem = {
        planner::place_stages(placement, ranks_, chunks), microbatches_, stages.costs,
        limits_for(stages),
        request_.objective == "span" ? planner::Objective::Span : planner::Objective::Makespan};
    planner::check_problem(problem);
    found.push_back({placement, std::move(problem), std::move(stages)});
  }
  return found;
}

}  // namespace stagecraft::offline
