#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/description/run_description.h"
#include "runtime/offload/drive.h"
#include "runtime/placement/compute.h"
#include "scheduler/lowering/offload/request.h"

namespace stagecraft {

// The tiers that a job may offload to: open, and with their rates known.
struct Tiers {
  Drives drives;
  std::vector<TierChannel> channels;      // at the slowest rank's rates, on every rank
  std::vector<std::string> descriptions;  // by channel
  std::vector<std::string> notices;
};

// The channel to a tier, at the description's rate or else at the measured rates. With neither, its
// copies count as free.
TierChannel channel_to(Tier tier, const MemoryDescription& memory, DeviceKind device,
                       const TierChannel& measured = {});

// All ranks call this together, and measure at the same time, as they will copy in training.
// `probe_bytes` is a typical copy's size. Without it, or on an emulated GPU, nothing is measured.
Tiers open_tiers(ProcessGroup& group, const Compute& compute, const std::vector<Tier>& wanted,
                 const MemoryDescription& memory, std::optional<std::int64_t> probe_bytes);

}  // namespace stagecraft
