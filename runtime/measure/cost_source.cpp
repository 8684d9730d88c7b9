#include "runtime/measure/cost_source.h"

#include <fmt/core.h>

namespace stagecraft {

CostSource::CostSource(const std::string& hardware, const std::string& profile_path, bool measure) : profile_path_(profile_path) {
  if (!profile_path_.empty()) {
    profile_ = read_profile(profile_path_);
  } else if (!hardware.empty() || !measure) {
    hardware_ = find_hardware(hardware.empty() ? "h100" : hardware);
  }
}

std::string CostSource::description() const {
  if (hardware_) return fmt::format("a roofline of {}", hardware_->name);
  if (profile_) return fmt::format("the profile '{}' of {}", profile_path_, profile_->key.device);
  return "a profile taken between the measured steps";
}

std::optional<int> CostSource::profiled_ranks() const {
  return profile_ ? std::optional(profile_->ranks) : std::nullopt;
}

Timings CostSource::timings_for(const Model& model, ProcessGroup& group, const Compute* compute) {
  if (hardware_) return timings_on(*hardware_, model);
  if (profile_) {
    const ProfileKey& own = profile_->key;
    require_key(*profile_,
                compute != nullptr
                    ? profile_key_of(model, *compute)
                    : ProfileKey{model.config(), model.shape(), own.device, own.threads},
                profile_path_);
    return profile_->timings;
  }
  // One for all schedules, so that no stroke of noise gives one of them a better split.
  constexpr double kSeconds = 1;
  const std::pair key(group.size(), model.shape().samples);
  if (!measured_.contains(key)) {
    KernelContext kernels(group, *compute, model);
    measured_[key] = measure_timings(group, kernels, model, kSeconds);
  }
  return measured_[key];
}

}  // namespace stagecraft
