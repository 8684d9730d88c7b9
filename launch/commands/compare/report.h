#pragma once

#include <span>
#include <string>

#include "runtime/measure/compare/entry.h"

// The text that `stagecraft compare` prints.
namespace stagecraft::compare {

std::string describe_sources(const Comparison& comparison);
std::string describe_setting(const Setting& setting);
// The entries of one setting, with the levels side by side. `memory_bytes` is a device's capacity.
std::string describe_entries(std::span<const Entry> entries, double memory_bytes, bool per_rank);

}  // namespace stagecraft::compare
