#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "scheduler/planner/budget.h"
#include "scheduler/planner/problem.h"

// Finds the table with the shortest step that fits in memory; see docs/planner.md.
namespace stagecraft::planner {

// Automatic runs the search, and also the MILP if the problem is small enough for it to help.
enum class Solver : std::uint8_t { Automatic, Search, Milp };

struct Options {
  Budget budget;  // with no limit, planning ends only when a table is proven best
  std::uint64_t seed = 0;
  Solver solver = Solver::Automatic;
  // Named tables to start from. Each must suit the problem.
  std::vector<std::pair<std::string, Table>> starts;
  std::string cache_folder;  // none if empty
};

struct Phase {
  double gain = 0;  // how much the phase lowered the objective
  double seconds = 0;
};

struct Result {
  Table table;
  double value = 0;  // of the objective
  double lower_bound = 0;
  bool is_optimal = false;  // proven, to within the solver's tolerance
  bool bound_is_milps = false;

  // A "start" is a table from which the search begins. This has the best objective among the starts
  // of each name, in ascending order.
  std::vector<std::pair<std::string, double>> starts;
  std::string origin;  // the name of the start from which the table was derived
  double start_seconds = 0;
  Phase search;
  std::int64_t iterations = 0;
  Phase milp;
  int binaries = 0;  // the MILP's size and effort; all 0 unless it ran
  int rows = 0;
  int nodes = 0;
  std::vector<std::string> notices;

  double gap() const { return value > lower_bound ? 1 - lower_bound / value : 0; }
};

// Its message names the smallest limits that would do.
struct TooLittleMemory : std::invalid_argument {
  TooLittleMemory(const std::vector<double>& limits, const std::vector<double>& least);
};

// The least memory in which the planner can fit each rank.
std::vector<double> least_memory(const Problem& problem);

// Returns the best table found, which an independent checker has verified. Throws
// std::invalid_argument for a bad problem, and TooLittleMemory if no table fits the limits.
Result plan(const Problem& problem, const Options& options);

}  // namespace stagecraft::planner
