#pragma once

#include <string>
#include <vector>

#include "launch/commands/plan/effort.h"

namespace stagecraft::plan {

// Plans for each limit on a rank's activations, or for a range around 1F1B's need, and evaluates
// every named schedule there too, all on the same model. Prints the figures, and returns a plot.
std::string trace_frontier(const Subject& subject, const Effort& effort, std::vector<double> limits,
                           bool json);

}  // namespace stagecraft::plan
