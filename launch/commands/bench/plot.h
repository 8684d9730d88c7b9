#pragma once

#include <string>

#include "launch/commands/bench/results.h"

namespace stagecraft::throughput {

// An SVG picture of tokens/s per device. A sweep over three or more microbatch or rank counts is
// drawn as curves, with the bubble beside them; any other as a bar for each case.
std::string plot_results(const Results& results);

}  // namespace stagecraft::throughput
