#pragma once

#include <vector>

#include "scheduler/planner/budget.h"
#include "scheduler/planner/milp/linear_model.h"

namespace stagecraft::planner {

struct Solved {
  std::vector<double> values;  // the best solution found, if any
  double bound = 0;            // on the objective; infinite if there is no solution
  bool is_complete = false;
  int nodes = 0;
};

// Solves the model by branch and cut with COIN-OR's CBC, on the calling thread. A new solution is
// accepted only if it is at least `step` better than the last. The solver notices the budget's
// deadline or stop flag within one simplex iteration.
Solved solve_with_cbc(const LinearModel& model, double step, int most_nodes, const Budget& budget);

}  // namespace stagecraft::planner
