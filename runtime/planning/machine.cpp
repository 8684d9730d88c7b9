#include "runtime/planning/machine.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "comm/gather.h"

namespace stagecraft {
namespace {

// `profile` knows neither the data nor the global batch, and these may give a run another default
// microbatch size than the profile's. The layers' times are then scaled to the run's size.
Profile scaled(Profile profile, std::int64_t samples) {
  const auto profiled = static_cast<double>(std::exchange(profile.key.shape.samples, samples));
  for (std::array<double, 3>& passes : profile.timings.layers) {
    for (double& seconds : passes) seconds *= static_cast<double>(samples) / profiled;
  }
  return profile;
}

DeviceKind kind_of(const CostSource& costs) {
  const auto* file = std::get_if<ProfileFile>(&costs);
  return file != nullptr && file->profile.key.threads > 0 ? DeviceKind::cpu : DeviceKind::cuda;
}

DType usual_dtype(const CostSource& costs) {
  const auto* file = std::get_if<ProfileFile>(&costs);
  return file != nullptr ? file->profile.key.shape.dtype : DType::bf16;
}

}  // namespace

std::optional<Timings> Machine::known_timings(const ModelChoice& choice, const Model& model,
                                              const Compute* compute,
                                              std::vector<std::string>& notices) {
  if (const auto* timings = std::get_if<Timings>(&costs_)) return *timings;
  if (const auto* hardware = std::get_if<Hardware>(&costs_)) return timings_on(*hardware, model);
  const auto* file = std::get_if<ProfileFile>(&costs_);
  if (file == nullptr) return std::nullopt;

  const ProfileKey& key = file->profile.key;
  const std::int64_t samples = model.shape().samples;
  const bool scales =
      key.shape.samples != samples && key.shape.samples == choice.microbatch_size_on(kind_);
  if (scales) {
    notices.push_back(
        fmt::format("the profile's times are scaled from microbatches of {0} samples to {1}; "
                    "`stagecraft profile --microbatch-size {1}` measures them",
                    key.shape.samples, samples));
  }
  const Profile profile = scales ? scaled(file->profile, samples) : file->profile;
  group().agree([&] {
    require_key(profile,
                compute != nullptr
                    ? profile_key_of(model, *compute)
                    : ProfileKey{model.config(), model.shape(), key.device, key.threads},
                file->path);
  });
  return profile.timings;
}

ModelledMachine::ModelledMachine(const CostSource& costs, int ranks, std::optional<DType> dtype,
                                 Speeds speeds)
    : Machine(costs, ranks, kind_of(costs), dtype.value_or(usual_dtype(costs))), speeds_(speeds) {}

Timings ModelledMachine::time(const RunDescription& description, const Model& model,
                              std::vector<std::string>& notices) {
  const std::optional<Timings> known = known_timings(description.model, model, nullptr, notices);
  return sped_up(known ? *known : typical_timings(model, kind()), speeds_.compute, speeds_.network);
}

std::optional<std::int64_t> ModelledMachine::free_bytes() {
  const auto* hardware = std::get_if<Hardware>(&costs());
  if (hardware == nullptr) return std::nullopt;
  return static_cast<std::int64_t>(hardware->memory_bytes);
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

Timings RealMachine::time(const RunDescription& description, const Model& model,
                          std::vector<std::string>& notices) {
  const std::optional<Timings> known = known_timings(description.model, model, &compute_, notices);
  kernels_ = std::make_unique<KernelContext>(group_, compute_, model);
  // Warming up takes a training step, for which an evaluation may not have the memory.
  if (description.purpose == Purpose::evaluate)
    return known.value_or(typical_timings(model, kind()));

  const Measure measure = known ? Measure::no : std::get<Measure>(costs());
  // The planner deserves closer times than the split does, and they replace the brief measurement.
  const bool measures_closely = measure == Measure::yes && description.schedule.is_auto() &&
                                !compute_.device->info().emulated;
  const Timings rough =
      warm_up_layers(group_, *kernels_, model, measures_closely ? Measure::no : measure);
  if (!measures_closely) return known.value_or(rough);
  return measure_timings(group_, *kernels_, model, description.schedule.plan_seconds / 2);
}

std::int64_t RealMachine::workspace_bytes() {
  return std::ranges::max(gather(group_, kernels_->ops().workspace_bytes()));
}

// Ranks that draw on the same memory divide it evenly.
std::optional<std::int64_t> RealMachine::free_bytes() {
  const std::int64_t sharers =
      std::ranges::count(group_.all_gather(compute_.memory_pool), compute_.memory_pool);
  return std::ranges::min(gather(group_, compute_.device->free_bytes() / sharers));
}

std::vector<TierChannel> RealMachine::open_channels(const std::vector<Tier>& wanted,
                                                    const MemoryDescription& memory,
                                                    std::optional<std::int64_t> probe_bytes) {
  tiers_ = open_tiers(group_, compute_, wanted, memory, probe_bytes);
  return tiers_.channels;
}

}  // namespace stagecraft
