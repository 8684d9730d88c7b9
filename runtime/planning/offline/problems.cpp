#include "runtime/planning/offline/problems.h"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "runtime/planning/estimates.h"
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
  if (!is_fixed || chunks == usual) return chunks;
  throw std::invalid_argument(
      fmt::format("--chunks is {}, but --placement {} has {} on a rank; leave it out", chunks,
                  request.placement, usual == 1 ? "one stage" : "two stages"));
}

}  // namespace

ProblemBuilder::ProblemBuilder(PlanRequest request, ProcessGroup& group) : request_(std::move(request)) {
  const auto& source = request_.source;
  std::optional<BatchSize> batch;  // as `train` would choose it
  if (source) batch = choose_batch(request_.model->batch_on(source->device_kind()));
  const std::optional<int> profiled = source ? source->profiled_ranks() : std::nullopt;
  ranks_ = request_.ranks.value_or(profiled.value_or(kUsualRanks));
  microbatches_ = request_.microbatches.value_or(batch ? batch->microbatches : 2 * ranks_);
  chunks_ = chunks_of(request_, ranks_);
  check_table_size(ranks_, std::int64_t{ranks_} * chunks_, microbatches_);
  planner::check_planned_size(ranks_ * chunks_, microbatches_);
  if (const auto limits = std::ssize(request_.memory_limits); limits > 1 && limits != ranks_) {
    throw std::invalid_argument(fmt::format(
        "--memory-limit has {} numbers; give one, or one for each of the {} ranks", limits, ranks_));
  }
  if (batch) choose_microbatch_size(batch->microbatch_size, group);
}

// A default size is halved, down to the model's base size, until 1F1B fits in the memory limit. A
// profile holds for only one size, which therefore stays.
void ProblemBuilder::choose_microbatch_size(std::int64_t usual, ProcessGroup& group) {
  const ModelChoice& choice = *request_.model;
  CostSource& source = *request_.source;
  const bool may_shrink =
      !choice.microbatch_size && !source.profiled_ranks() && !request_.memory_limits.empty();
  for (std::int64_t size = usual;; size /= 2) {
    model_ = std::make_unique<Model>(choice.config,
                                    MicrobatchShape{size, choice.seq, source.usual_dtype()});
    timings_ = source.timings_for(*model_, group, nullptr);
    if (!may_shrink || size <= choice.base_microbatch.samples) return;
    const Layout layout =
        make_layout(*model_, {.ranks = ranks_, .microbatches = microbatches_}, timings_);
    if (static_cast<double>(largest_total(layout)) <= std::ranges::min(request_.memory_limits))
      return;
  }
}

Stages ProblemBuilder::stages_for(const std::string& schedule, std::optional<int> chunks) const {
  if (!has_model()) {
    const int stages = schedule_shape(schedule, {ranks_, microbatches_, chunks}).stages;
    const std::vector<double> shares = stage_shares(schedule, stages);
    if (stages == ranks_ * chunks_) return {request_.costs.resolve(shares)};
    return {recut(request_.costs.resolve(std::vector<double>(ranks_ * chunks_, 1)), shares)};
  }
  const Layout layout = make_layout(
      *model_,
      {.schedule = schedule, .ranks = ranks_, .microbatches = microbatches_, .chunks = chunks},
      timings_);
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
  if (limits.empty()) limits = {has_model() ? request_.source->memory_bytes() : planner::kInfinity};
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
      if (!found.empty() && has_model() && ranks_ * chunks > model_->layer_count()) continue;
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
