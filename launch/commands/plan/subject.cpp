#include "launch/commands/plan/subject.h"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>

#include "launch/commands/compare/cost_source.h"
#include "runtime/description/run_description.h"
#include "runtime/planning/estimates.h"
#include "scheduler/schedules.h"

namespace stagecraft::plan {
namespace {

using planner::Placement;

constexpr int kUsualRanks = 4;

void require(bool holds, const std::string& refusal) {
  if (!holds) throw std::invalid_argument(refusal);
}

// The same model cut at other places, as if each old stage's costs were spread evenly over it.
Costs respread(const Costs& costs, const std::vector<double>& shares) {
  double all = 0;
  for (const double share : shares) all += share;
  Costs result = {{}, costs.latency, costs.ranks_per_channel};
  const auto count = static_cast<double>(costs.stages.size());
  double passed = 0;
  for (const double share : shares) {
    const double from = passed * count / all;
    const double to = std::min(count, (passed += share) * count / all);
    StageCost& sum = result.stages.emplace_back(StageCost{0, 0, 0, 0, 0});
    for (int stage = static_cast<int>(from); stage < to; ++stage) {
      const double part = std::min(to, stage + 1.0) - std::max<double>(from, stage);
      const StageCost& old = costs.stages[stage];
      for (double StageCost::*cost : {&StageCost::f, &StageCost::b, &StageCost::w,
                                      &StageCost::held_after_f, &StageCost::held_after_b}) {
        sum.*cost += part * old.*cost;
      }
      if (old.offload) sum.offload = sum.offload.value_or(0) + part * *old.offload;
    }
  }
  return result;
}

}  // namespace

void SubjectFlags::declare(Flags& flags) {
  flags.section("Size");
  flags.add("--ranks", &ranks, fmt::format("by default the profile's, or {}", kUsualRanks))
      .at_least(1)
      .at_most(kMaxRanks);
  flags.add("--microbatches", &microbatches, "by default 2 a rank, or with a model as in `train`")
      .at_least(1);
  flags.add("--chunks", &chunks, "stages on a rank; by default 1 for linear, and else 2")
      .at_least(1);
  flags.add("--placement", &placement, "of the stages; auto tries those that the chunks allow")
      .one_of({"linear", "loop", "v", "auto"});
  flags.add("--objective", &objective, "the whole step, or the longest rank's part of it")
      .one_of({"makespan", "span"});
  costs.declare(flags);
  flags
      .add("--memory-limit", &memory_limits,
           "once, or for each rank; in the unit of --memory, or with a model, all of a device's "
           "bytes")
      .at_least(0);
  model.declare(flags);
  flags.section("Costs of a model, in place of the stages'");
  flags.add("--profile", &profile_path, "a file from `stagecraft profile`");
  flags.add("--hardware", &hardware,
            "in place of that, a hardware file or preset; by default h100");
  flags.add("--offload-bandwidth", &offload_bandwidth, "bytes a second; without it, no offload")
      .at_least(1);
}

struct Subject::Modelled {
  explicit Modelled(const SubjectFlags& flags)
      : choice(flags.model.resolve()),
        source({.hardware = flags.hardware, .profile_path = flags.profile_path}),
        batch(choose_batch({.model = choice}, source.device_kind())) {}

  ModelChoice choice;
  compare::CostSource source;
  BatchSize batch;  // as in `train`
  std::unique_ptr<Model> model;
  Timings timings;
};

Subject::Subject(const SubjectFlags& flags, ProcessGroup& group) : flags_(flags) {
  if (flags.model.given() || !flags.hardware.empty() || !flags.profile_path.empty()) {
    require(!flags.costs.gives_stage_costs(),
            "there are both a model and --time, --latency, --memory or --offload-time, but the "
            "costs have one source; leave one out");
    require(
        flags.hardware.empty() || flags.profile_path.empty(),
        "there are both --hardware and --profile, but the costs have one source; leave one out");
    modelled_ = std::make_unique<Modelled>(flags);
  }
  require(modelled_ || !flags.offload_bandwidth,
          "--offload-bandwidth needs a model; give one, or --offload-time");
  const std::optional<int> profiled = modelled_ ? modelled_->source.profiled_ranks() : std::nullopt;
  ranks_ = flags.ranks.value_or(profiled.value_or(kUsualRanks));
  microbatches_ =
      flags.microbatches.value_or(modelled_ ? modelled_->batch.microbatches : 2 * ranks_);

  const int listed = flags.costs.stages_listed() / ranks_;
  const bool is_fixed = flags.placement == "linear" || flags.placement == "v";
  const int usual = flags.placement == "linear" || flags.placement == "auto" ? 1 : 2;
  const bool lists_tell = !is_fixed && flags.costs.stages_listed() > 1 && listed > 0;
  chunks_ = flags.chunks.value_or(lists_tell ? listed : usual);
  require(!is_fixed || chunks_ == usual,
          fmt::format("--chunks is {}, but --placement {} has {} on a rank; leave it out", chunks_,
                      flags.placement, usual == 1 ? "one stage" : "two stages"));
  check_table_size(ranks_, std::int64_t{ranks_} * chunks_, microbatches_);
  planner::check_planned_size(ranks_ * chunks_, microbatches_);
  require(flags.memory_limits.size() <= 1 || flags.memory_limits.size() == ranks_,
          fmt::format("--memory-limit has {} numbers; give one, or one for each of the {} ranks",
                      flags.memory_limits.size(), ranks_));
  if (modelled_) set_microbatch_size(group);
}

// A default size is halved, down to the model's base size, until 1F1B fits in --memory-limit. A
// profile holds for one size only.
void Subject::set_microbatch_size(ProcessGroup& group) {
  auto& [choice, source, batch, model, timings] = *modelled_;
  const bool may_shrink =
      !choice.microbatch_size && flags_.profile_path.empty() && !flags_.memory_limits.empty();
  for (std::int64_t size = batch.microbatch_size;; size /= 2) {
    model = std::make_unique<Model>(choice.config,
                                    MicrobatchShape{size, choice.seq, source.usual_dtype()});
    timings = source.timings_for(*model, group, nullptr);
    if (!may_shrink || size <= choice.base_microbatch.samples) return;
    const Layout layout =
        make_layout(*model, {.mesh = {.pipeline = ranks_}, .microbatches = microbatches_}, timings);
    if (static_cast<double>(largest_total(layout)) <= std::ranges::min(flags_.memory_limits))
      return;
  }
}

Subject::~Subject() = default;

std::int64_t Subject::microbatch_size() const { return modelled_->model->shape().samples; }

Stages Subject::stages_for(const std::string& schedule, std::optional<int> chunks) const {
  if (!modelled_) {
    const int stages = schedule_shape(schedule, {ranks_, microbatches_, chunks}).stages;
    const std::vector<double> shares = stage_shares(schedule, stages);
    if (stages == ranks_ * chunks_) return {flags_.costs.resolve(shares)};
    return {respread(flags_.costs.resolve(std::vector<double>(ranks_ * chunks_, 1)), shares)};
  }
  const Layout layout = make_layout(*modelled_->model,
                                    {.schedule = schedule,
                                     .mesh = {.pipeline = ranks_},
                                     .microbatches = microbatches_,
                                     .chunks = chunks},
                                    modelled_->timings);
  Stages stages = {stage_costs(layout.workload, layout.split), blocks_of(layout.split)};
  stages.costs.ranks_per_channel = flags_.costs.ranks_per_channel();
  for (StageCost& cost : stages.costs.stages) {
    if (flags_.offload_bandwidth) cost.offload = cost.held_after_f / *flags_.offload_bandwidth;
  }
  for (int rank = 0; rank < ranks_; ++rank) {
    const RankMemory memory = layout.memory_of(rank);
    stages.fixed_memory.push_back(static_cast<double>(memory.total() - memory.activations));
  }
  return stages;
}

std::vector<double> Subject::limits_for(const Stages& stages) const {
  std::vector<double> limits = flags_.memory_limits;
  if (limits.empty()) limits = {modelled_ ? modelled_->source.memory_bytes() : planner::kInfinity};
  limits.resize(ranks_, limits[0]);
  for (int rank = 0; modelled_ && rank < ranks_; ++rank) {
    limits[rank] = std::max(0.0, limits[rank] - stages.fixed_memory[rank]);
  }
  return limits;
}

std::vector<Candidate> Subject::candidates(bool respreads) const {
  const bool is_open = flags_.placement == "auto" && (respreads || (modelled_ && !flags_.chunks));
  std::vector<Candidate> found;
  for (const Placement placement : {Placement::Linear, Placement::V, Placement::Loop}) {
    const int own = placement == Placement::Linear ? 1 : 2;
    const int chunks = placement == Placement::Loop && (chunks_ > 1 || !is_open) ? chunks_ : own;
    if (flags_.placement != name_of(placement)) {
      if (flags_.placement != "auto" || (chunks != chunks_ && !is_open)) continue;
      if (placement == Placement::Loop && chunks == 1) continue;
      if (!found.empty() && modelled_ && ranks_ * chunks > modelled_->model->layer_count())
        continue;
    }
    Stages stages = stages_for(planner::fixed_schedule_of(placement), chunks);
    planner::Problem problem = {
        planner::place_stages(placement, ranks_, chunks), microbatches_, stages.costs,
        limits_for(stages),
        flags_.objective == "span" ? planner::Objective::Span : planner::Objective::Makespan};
    planner::check_problem(problem);
    found.push_back({placement, std::move(problem), std::move(stages)});
  }
  return found;
}

}  // namespace stagecraft::plan
