#pragma once

#include <string>
#include <vector>

#include "scheduler/planner/budget.h"
#include "scheduler/planner/problem.h"

namespace stagecraft::planner {

// A table from which the search begins.
struct Start {
  std::string name;
  Table table;
  Score score;
};

// The table that needs the least memory on every rank. It runs one microbatch at a time, and
// offloads every activation that has to wait.
Table frugal_table(const Problem& problem);

// Builds starts that fit the memory limits. They are the built-in schedules of the problem's
// placement, and orders with various numbers of microbatches in flight, with as many offloads as
// they need. Building stops early if the budget is interrupted or a table reaches `bound`, but the
// frugal table is always tried. None of the budget's iterations are used.
std::vector<Start> make_starts(const Problem& problem, double bound, const Budget& budget);

// A table in which each rank runs whatever is ready, backwards first, with each W directly after
// its B. At most `most` microbatches are in flight, and a rank starts at most `burst` new ones
// between two backwards.
Table greedy_table(const Problem& problem, int most, int burst);

}  // namespace stagecraft::planner
