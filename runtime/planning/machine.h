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

// What a run is planned for. All ranks of `group()` make the same calls, which throw AgreedFailure.
class Machine {
 public:
  virtual ~Machine() = default;

  int ranks() const { return ranks_; }
  DeviceKind kind() const { return kind_; }
  DType dtype() const { return dtype_; }
  // The ranks that share the work of planning.
  virtual ProcessGroup& group() = 0;

  // Finds out what the model costs here. Adds to `notices` what the user should know about that.
  virtual Survey survey(const RunDescription& description, const Model& model,
                        std::vector<std::string>& notices) = 0;
  // A channel for each of the wanted tiers that the machine has. Rates are measured with copies of
  // `probe_bytes`, if that is given.
  virtual std::vector<TierChannel> open_channels(const std::vector<Tier>& wanted,
                                                 const MemoryDescription& memory,
                                                 std::optional<std::int64_t> probe_bytes) = 0;

 protected:
  Machine(CostSource costs, int ranks, DeviceKind kind, DType dtype)
      : costs_(std::move(costs)), ranks_(ranks), kind_(kind), dtype_(dtype) {}

  // The source's times, unless they are yet to be measured or estimated. A profile must be of the
  // device of `compute`, where that is not null.
  std::optional<Timings> known_timings(const ModelChoice& choice, const Model& model,
                                       const Compute* compute, std::vector<std::string>& notices);

  CostSource costs_;
  int ranks_;
  DeviceKind kind_;
  DType dtype_;
};

// How many times as fast as its source says a modelled machine is.
struct Speeds {
  double compute = 1;
  double network = 1;
};

// A described or profiled machine of any size, for which one process plans without a device. It has
// offload tiers only if the run's description gives their rate.
class ModelledMachine final : public Machine {
 public:
  // The type is by default the profile's, or else bf16.
  ModelledMachine(const CostSource& costs, int ranks, std::optional<DType> dtype = {},
                  Speeds speeds = {});

  ProcessGroup& group() override { return alone_; }
  Survey survey(const RunDescription& description, const Model& model,
                std::vector<std::string>& notices) override;
  std::vector<TierChannel> open_channels(const std::vector<Tier>& wanted,
                                         const MemoryDescription& memory,
                                         std::optional<std::int64_t> probe_bytes) override;

 private:
  ProcessGroup alone_;
  Speeds speeds_;
};

// This job's own ranks and devices. Planning sets up its kernels and opens its tiers, and the run
// then uses both. The group and `compute` must outlive it.
class RealMachine final : public Machine {
 public:
  RealMachine(ProcessGroup& group, const Compute& compute, CostSource costs = Measure::yes);

  ProcessGroup& group() override { return group_; }
  Survey survey(const RunDescription& description, const Model& model,
                std::vector<std::string>& notices) override;
  std::vector<TierChannel> open_channels(const std::vector<Tier>& wanted,
                                         const MemoryDescription& memory,
                                         std::optional<std::int64_t> probe_bytes) override;

  // These two are ready once a run has been planned.
  KernelContext& kernels() const { return *kernels_; }
  const Tiers& tiers() const { return tiers_; }

 private:
  ProcessGroup& group_;
  const Compute& compute_;
  std::unique_ptr<KernelContext> kernels_;
  Tiers tiers_;
};

}  // namespace stagecraft
