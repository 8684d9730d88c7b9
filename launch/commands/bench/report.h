#pragma once

#include <string>

#include "launch/commands/bench/compare.h"
#include "launch/commands/bench/results.h"

// Results as text for people.
namespace stagecraft::throughput {

std::string describe_results(const Results& results);
// One line, for a case that has just ended.
std::string describe_progress(const Results& results, const Row& row, std::size_t case_count);
std::string describe_comparison(const Comparison& comparison);

}  // namespace stagecraft::throughput
