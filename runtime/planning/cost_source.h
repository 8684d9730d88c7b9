#pragma once

#include <optional>
#include <variant>

#include "runtime/planning/machine.h"

// What a source of costs says about its machine, for the defaults of `compare` and `plan`.
namespace stagecraft {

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
