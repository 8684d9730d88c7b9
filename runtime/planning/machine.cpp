#include "runtime/planning/machine.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "comm/gather.h"

namespace stagecraft {

std::optional<Timings> Machine::known_timings(const ModelChoice& choice, const Model& model,
                                              const Compute* compute,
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
      compute != nullptr ? profile_key_of(model, *compute)
                         : ProfileKey{model.config(), model.shape(), key.device, key.threads};
  group().agree([&] { require_key(profile, wanted, file->path); });
  return profile.timings;
}

ModelledMachine::ModelledMachine(const CostSource& costs, int ranks, std::optional<DType> dtype,
                                 Speeds speeds)
    : Machine(costs, ranks, DeviceKind::cuda, dtype.value_or(DType::bf16)), speeds_(speeds) {
  if (const auto* file = std::get_if<ProfileFile>(&costs)) {
    if (file->profile.key.threads > 0) kind_ = DeviceKind::cpu;
    dtype_ = dtype.value_or(file->profile.key.shape.dtype);
  }
}

Survey ModelledMachine::survey(const RunDescription& description, const Model& model,
                               std::vector<std::string>& notices) {
  const Timings timings = known_timings(description.model, model, nullptr, notices)
                              .value_or(typical_timings(model, kind_));
  Survey survey{sped_up(timings, speeds_.compute, speeds_.network)};
  if (const auto* hardware = std::get_if<Hardware>(&costs_))
    survey.free_bytes = static_cast<std::int64_t>(hardware->memory_bytes);
  return survey;
}

std::vector<TierChannel> ModelledMachine::open_channels(const std::vector<Tier>& wanted,
                                                        const MemoryDescription& memory,
                                                        std::optional<std::int64_t> /*unused*/) {
  std::vector<TierChannel> channels;
  for (const Tier tier : wanted) {
    if (memory.rate) channels.push_back(channel_to(tier, memory, kind()));
  }
  return channels;
}

RealMachine::RealMachine(ProcessGroup& group, const Compute& compute, CostSource costs)
    : Machine(std::move(costs), group.size(), compute.device->info().kind, compute.dtype),
      group_(group),
      compute_(compute) {}

Survey RealMachine::survey(const RunDescription& description, const Model& model,
                           std::vector<std::string>& notices) {
  std::optional<Timings> timings = known_timings(description.model, model, &compute_, notices);
  kernels_ = std::make_unique<KernelContext>(group_, compute_, model);
  // Warming up takes a training step, for which an evaluation may not have the memory.
  if (description.purpose == Purpose::train) {
    const Measure measure = timings ? Measure::no : std::get<Measure>(costs_);
    // The planner deserves closer times than the split does, so they replace the brief measurement.
    const bool closely = measure == Measure::yes && description.schedule.is_auto() &&
                         !compute_.device->info().emulated;
    const Timings rough = warm_up_layers(group_, *kernels_, model, closely ? Measure::no : measure);
    if (closely)
      timings = measure_timings(group_, *kernels_, model, description.schedule.plan_seconds / 2);
    timings = timings.value_or(rough);
  }
  // Ranks that draw on the same memory divide it evenly.
  const std::int64_t sharers =
      std::ranges::count(group_.all_gather(compute_.memory_pool), compute_.memory_pool);
  return {timings.value_or(typical_timings(model, kind_)),
          std::ranges::max(gather(group_, kernels_->ops().workspace_bytes())),
          std::ranges::min(gather(group_, compute_.device->free_bytes() / sharers))};
}

std::vector<TierChannel> RealMachine::open_channels(const std::vector<Tier>& wanted,
                                                    const MemoryDescription& memory,
                                                    std::optional<std::int64_t> probe_bytes) {
  tiers_ = open_tiers(group_, compute_, wanted, memory, probe_bytes);
  return tiers_.channels;
}

}  // namespace stagecraft
