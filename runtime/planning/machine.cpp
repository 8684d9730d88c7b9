#include "runtime/planning/machine.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "comm/gather.h"

namespace stagecraft {

Machine::Machine(CostSource costs, int ranks, std::optional<DType> dtype, Speeds speeds)
    : costs_(std::move(costs)),
      ranks_(ranks),
      dtype_(dtype.value_or(DType::bf16)),
      speeds_(speeds) {
  if (const auto* file = std::get_if<ProfileFile>(&costs_)) {
    if (file->profile.key.threads > 0) kind_ = DeviceKind::cpu;
    dtype_ = dtype.value_or(file->profile.key.shape.dtype);
  }
}

Machine::Machine(ProcessGroup& group, const Compute& compute, CostSource costs)
    : Machine(std::move(costs), group.size(), compute.dtype) {
  kind_ = compute.device->info().kind;
  job_ = &group;
  compute_ = &compute;
}

std::optional<Timings> Machine::known_timings(const ModelChoice& choice, const Model& model,
                                              std::vector<std::string>& notices) {
  if (const auto* timings = std::get_if<Timings>(&costs_)) return *timings;
  if (const auto* hardware = std::get_if<Hardware>(&costs_)) return timings_on(*hardware, model);
  const auto* file = std::get_if<ProfileFile>(&costs_);
  if (file == nullptr) return std::nullopt;

  // `profile` knows neither the data nor the global batch, and these may give a run another default
  // microbatch size than the profile's. The layers' times are then scaled to the run's size.
  Profile profile = file->profile;
  ProfileKey& key = profile.key;
  const std::int64_t samples = model.shape().samples;
  if (key.shape.samples != samples && key.shape.samples == choice.microbatch_size_on(kind_)) {
    notices.push_back(
        fmt::format("the profile's times are scaled from microbatches of {0} samples to {1}; "
                    "`stagecraft profile --microbatch-size {1}` measures them",
                    key.shape.samples, samples));
    const auto profiled = static_cast<double>(std::exchange(key.shape.samples, samples));
    for (std::array<double, 3>& passes : profile.timings.layers) {
      for (double& seconds : passes) seconds *= static_cast<double>(samples) / profiled;
    }
  }
  const ProfileKey wanted =
      compute_ != nullptr ? profile_key_of(model, *compute_)
                          : ProfileKey{model.config(), model.shape(), key.device, key.threads};
  group().agree([&] { require_key(profile, wanted, file->path); });
  return profile.timings;
}

Survey Machine::survey(const RunDescription& description, const Model& model,
                       std::vector<std::string>& notices) {
  const std::optional<Timings> known = known_timings(description.model, model, notices);
  Survey survey{known.value_or(typical_timings(model, kind_))};
  if (compute_ == nullptr) {
    survey.timings = sped_up(survey.timings, speeds_.compute, speeds_.network);
    if (const auto* hardware = std::get_if<Hardware>(&costs_))
      survey.free_bytes = static_cast<std::int64_t>(hardware->memory_bytes);
    return survey;
  }

  kernels_ = std::make_unique<KernelContext>(*job_, *compute_, model);
  // Warming up takes a training step, for which an evaluation may not have the memory.
  if (description.purpose == Purpose::train) {
    const Measure measure = known ? Measure::no : std::get<Measure>(costs_);
    // The planner deserves closer times than the split does, so they replace the brief measurement.
    const bool closely = measure == Measure::yes && description.schedule.is_auto() &&
                         !compute_->device->info().emulated;
    const Timings rough = warm_up_layers(*job_, *kernels_, model, closely ? Measure::no : measure);
    survey.timings = known.value_or(rough);
    if (closely)
      survey.timings =
          measure_timings(*job_, *kernels_, model, description.schedule.plan_seconds / 2);
  }
  survey.workspace_bytes = std::ranges::max(gather(*job_, kernels_->ops().workspace_bytes()));
  // Ranks that draw on the same memory divide it evenly.
  const std::int64_t sharers =
      std::ranges::count(job_->all_gather(compute_->memory_pool), compute_->memory_pool);
  survey.free_bytes = std::ranges::min(gather(*job_, compute_->device->free_bytes() / sharers));
  return survey;
}

std::vector<TierChannel> Machine::open_channels(const std::vector<Tier>& wanted,
                                                const MemoryDescription& memory,
                                                std::optional<std::int64_t> probe_bytes) {
  if (compute_ != nullptr) {
    tiers_ = open_tiers(*job_, *compute_, wanted, memory, probe_bytes);
    return tiers_.channels;
  }
  std::vector<TierChannel> channels;
  for (const Tier tier : wanted) {
    if (memory.rate) channels.push_back(channel_to(tier, memory, kind_));
  }
  return channels;
}

}  // namespace stagecraft
