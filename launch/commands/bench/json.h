#pragma once

#include <string>
#include <string_view>

#include "launch/commands/bench/compare.h"
#include "launch/commands/bench/results.h"

namespace stagecraft::throughput {

// With each case's figures beside its measurements.
std::string json_of(const Results& results);
std::string json_of(const Comparison& comparison);

// Throws std::invalid_argument, with `path` and the field. Ignores fields that it does not know.
Results parse_results(std::string_view text, const std::string& path);

}  // namespace stagecraft::throughput
