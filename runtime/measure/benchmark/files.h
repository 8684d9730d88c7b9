#pragma once

#include <string>
#include <string_view>

#include "runtime/measure/benchmark/diff.h"
#include "runtime/measure/benchmark/results.h"

// The files that `stagecraft bench` writes and reads.
namespace stagecraft::benchmark {

// Each case has its throughput beside its measurements.
std::string json_of(const Results& results);
std::string json_of(const Diff& diff);

// Ignores unknown fields. Throws std::invalid_argument, naming `path` and the field.
Results parse_results(std::string_view text, const std::string& path);

// A picture of tokens/s per device. A sweep over three or more microbatch or rank counts is drawn
// as curves, with the bubble beside them. Any other sweep is drawn as a bar for each case.
std::string svg_of(const Results& results);

}  // namespace stagecraft::benchmark
