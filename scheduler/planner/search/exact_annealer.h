#pragma once

#include <cstdint>

#include "scheduler/planner/budget.h"
#include "scheduler/planner/problem.h"
#include "scheduler/planner/random.h"

namespace stagecraft::planner {

// Simulated annealing that evaluates the whole table after each change. It is slow, but it sees two
// things that the Sweeper does not: offloads that end during idle time, and how ranks take turns on
// a shared channel. On its way it may visit tables that exceed a memory limit. `heat` is the
// starting temperature in mean op times, and falls to 0. Returns the best table that it visited,
// which may be the given one.
Table anneal_exactly(Table table, const Problem& problem, std::int64_t trials, double heat,
                     Random& random, Budget& budget);

}  // namespace stagecraft::planner
