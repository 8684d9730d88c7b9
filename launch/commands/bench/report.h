#pragma once

#include <string>

#include "runtime/measure/benchmark/diff.h"

// The text that `stagecraft bench` prints.
namespace stagecraft::benchmark {

std::string describe_results(const Results& results);
// One line about the last row, whose case has just ended.
std::string describe_progress(const Results& results, std::size_t case_count);
std::string describe_diff(const Diff& diff);

}  // namespace stagecraft::benchmark
