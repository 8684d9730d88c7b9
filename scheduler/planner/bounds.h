#pragma once

#include <array>
#include <vector>

#include "scheduler/planner/problem.h"

namespace stagecraft::planner {

struct Bounds {
  double objective = 0;  // no table within the memory limits has a lower objective
  // For each activation, the earliest time at which any such table can start its F, B and W.
  std::vector<std::array<double, 3>> starts;
};

// docs/planner.md explains why each bound holds.
Bounds lower_bounds(const Problem& problem);

// Rounds a lower bound up to the next value that the objective can take. The bound may be slightly
// too high from floating-point error, and this allows for that.
double tighten(double bound, const Problem& problem);

}  // namespace stagecraft::planner
