#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "scheduler/timeline.h"

namespace stagecraft {

// Throws std::invalid_argument if stages x microbatches is too large for a list of ops.
void check_ops_json_size(std::int64_t forwards);

// Writes a timeline's ops as a JSON array, by rank and then by start time. There can be millions,
// so `write` gets the text one rank at a time, and no JSON objects are built.
void write_ops_json(const Timeline& timeline, const std::function<void(std::string_view)>& write);

}  // namespace stagecraft
