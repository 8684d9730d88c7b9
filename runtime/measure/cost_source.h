#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>

#include "runtime/profile/hardware.h"
#include "runtime/profile/profile.h"

namespace stagecraft {

// Where the timings come from: a hardware description, a profile's file, or the job's own ranks.
class CostSource {
 public:
  // Reads the file, if there is one. Throws std::invalid_argument.
  CostSource(const std::string& hardware, const std::string& profile_path, bool measure);

  bool is_live() const { return !hardware_ && !profile_; }
  std::string description() const;
  DType usual_dtype() const { return profile_ ? profile_->key.shape.dtype : DType::bf16; }
  DeviceKind device_kind() const {
    return profile_ && profile_->key.threads > 0 ? DeviceKind::cpu : DeviceKind::cuda;
  }
  double memory_bytes() const { return hardware_ ? hardware_->memory_bytes : kUnlimited; }
  std::optional<int> profiled_ranks() const;

  // `compute` is null unless the schedules are to run; then all ranks call this together. Throws
  // std::invalid_argument if the profile is for another model or device.
  Timings timings_for(const Model& model, ProcessGroup& group, const Compute* compute);

 private:
  std::optional<Hardware> hardware_;
  std::string profile_path_;
  std::optional<Profile> profile_;
  std::map<std::pair<int, std::int64_t>, Timings> measured_;  // by ranks and microbatch size
};

}  // namespace stagecraft
