#pragma once

#include "scheduler/planner/problem.h"
#include "scheduler/timeline.h"

namespace stagecraft::planner {

// Throws std::logic_error if a plan's timed ops, or the objective claimed for them, are wrong. To
// be an independent check, it works from the times alone, and calls nothing in the search, the
// evaluator or the table validator.
void check_plan(const Problem& problem, const Timeline& timeline, double objective);

}  // namespace stagecraft::planner
