#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "scheduler/planner/budget.h"
#include "scheduler/planner/problem.h"

// Solves the planning problem as a mixed-integer linear program (MILP), in this process or through
// files for another solver. The program itself is built in milp/.
namespace stagecraft::planner {

// The number of pairs of ops that share a rank or a channel. The MILP's size grows with it.
std::int64_t pairs_of_ops(const Problem& problem);

// CBC cannot be interrupted while it loads a model, and could not solve a larger one anyway.
inline constexpr std::int64_t kMostPairsToSolve = 1 << 14;
inline constexpr std::int64_t kMostPairsToWrite = 1 << 20;
// Throws std::invalid_argument if the problem has more than `most_pairs` pairs of ops.
void check_milp_size(const Problem& problem, std::int64_t most_pairs = kMostPairsToWrite);

// The MILP as an MPS file. It admits every table whose objective is at most `ceiling`.
std::string mps_of(const Problem& problem, double ceiling);

// Turns another solver's solution of that MPS file into a table. Throws std::invalid_argument if
// the text is not a solution of this problem.
Table read_solution(const Problem& problem, std::string_view text);

// When the solver proves a table best, its bound may still be this far below the table's objective,
// in units of the mean op time.
inline constexpr double kMilpTolerance = 1e-4;

struct MilpResult {
  std::optional<Table> table;  // valid, but not yet evaluated
  double bound = 0;
  bool is_complete = false;  // whether the solver left nothing unexplored
  int binaries = 0;
  int rows = 0;
  int nodes = 0;
};

// Looks for a table with a lower objective than `known`, which is that of an existing table.
MilpResult solve_milp(const Problem& problem, double known, int most_nodes, const Budget& budget);

}  // namespace stagecraft::planner
