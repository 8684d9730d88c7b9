#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "runtime/description/run_description.h"
#include "runtime/execution/kernel_context.h"
#include "runtime/offload/tiers.h"
#include "runtime/profile/hardware.h"
#include "runtime/profile/layer_times.h"
#include "runtime/profile/profile.h"

namespace stagecraft {

struct ProfileFile {
  explicit ProfileFile(const std::string& file) : path(file), profile(read_profile(file)) {}

  std::string path;
  Profile profile;
};

// Where the times of layers, optimizer and links come from: a measurement at start-up or, under
// Measure::no, an estimate; times that are already known; a roofline of hardware; or a profile.
using CostSource = std::variant<Measure, Timings, Hardware, ProfileFile>;

struct Survey {
  Timings timings;
  std::int64_t workspace_bytes = 0;        // the most that any rank's kernels take on its device
  std::optional<std::int64_t> free_bytes;  // what each rank's device has to give, if that is known
};

// How many times as fast as its source says a modelled machine is.
struct Speeds {
  double compute = 1;
  double network = 1;
};

// What a run is planned for. All ranks of `group()` make the same calls, which throw AgreedFailure.
class Machine {
 public:
  // A modelled machine of any size, for which one process plans without a device. The type is by
  // default the profile's, or else bf16. It has offload tiers only if the run gives their rate.
  Machine(CostSource costs, int ranks, std::optional<DType> dtype = {}, Speeds speeds = {});
  // A real machine: this job's ranks and devices. The group and `compute` must outlive it.
  Machine(ProcessGroup& group, const Compute& compute, CostSource costs = Measure::yes);

  int ranks() const { return ranks_; }
  DeviceKind kind() const { return kind_; }
  DType dtype() const { return dtype_; }
  // The ranks that share the work of planning.
  ProcessGroup& group() { return job_ != nullptr ? *job_ : alone_; }

  // Finds out what the model costs here. Adds to `notices` what the user should know about that.
  Survey survey(const RunDescription& description, const Model& model,
                std::vector<std::string>& notices);
  // A channel for each of the wanted tiers that the machine has. Rates are measured with copies of
  // `probe_bytes`, if that is given.
  std::vector<TierChannel> open_channels(const std::vector<Tier>& wanted,
                                         const MemoryDescription& memory,
                                         std::optional<std::int64_t> probe_bytes);

  // Planning on a real machine sets up its kernels and opens its tiers, and the run then uses both.
  KernelContext& kernels() const { return *kernels_; }
  const Tiers& tiers() const { return tiers_; }

 private:
  // The source's times, unless they are yet to be measured or estimated.
  std::optional<Timings> known_timings(const ModelChoice& choice, const Model& model,
                                       std::vector<std::string>& notices);

  CostSource costs_;
  int ranks_;
  DeviceKind kind_ = DeviceKind::cuda;
  DType dtype_;
  Speeds speeds_;
  ProcessGroup alone_;
  ProcessGroup* job_ = nullptr;  // this and the rest are of a real machine
  const Compute* compute_ = nullptr;
  std::unique_ptr<KernelContext> kernels_;
  Tiers tiers_;
};

inline constexpr int kUsualRanks = 4;  // of a pipeline, if nothing else gives a count

// How many ranks took the profile, if the source is a profile.
inline std::optional<int> profiled_ranks(const CostSource& source) {
  const auto* file = std::get_if<ProfileFile>(&source);
  return file != nullptr ? std::optional(file->profile.ranks) : std::nullopt;
}

// The memory of one device. Only a description of hardware gives a limit.
inline double device_capacity(const CostSource& source) {
  const auto* hardware = std::get_if<Hardware>(&source);
  return hardware != nullptr ? hardware->memory_bytes : kUnlimited;
}

}  // namespace stagecraft
