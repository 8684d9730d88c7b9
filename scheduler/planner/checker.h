#pragma once

#include <optional>
#include <string>

#include "scheduler/planner/problem.h"
#include "scheduler/timeline.h"

namespace stagecraft::planner {

// Describes what is wrong with a plan's timed ops or with the objective claimed for them, or
// returns nothing. To be an independent check, it works from the times alone, and calls nothing in
// the search, the evaluator or the table validator.
std::optional<std::string> find_fault(const Problem& problem, const Timeline& timeline,
                                      double objective);

}  // namespace stagecraft::planner
