#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "scheduler/costs.h"
#include "scheduler/generators/generators.h"
#include "scheduler/table.h"

namespace stagecraft::planner {

using generators::kInfinity;

// The three passes of a microbatch on a stage, and their indices in arrays that follow this order.
inline constexpr std::array kPasses = {OpKind::F, OpKind::B, OpKind::W};
inline constexpr int kF = 0;
inline constexpr int kB = 1;
inline constexpr int kW = 2;

enum class Objective : std::uint8_t { Makespan, Span };
enum class Placement : std::uint8_t { Linear, Loop, V };

std::string_view name_of(Objective objective);
std::string_view name_of(Placement placement);

// The name of a built-in schedule that has this placement and is quick to build.
const char* fixed_schedule_of(Placement placement);

// The rank of each stage.
std::vector<int> place_stages(Placement placement, int ranks, int chunks);

// What to plan for. The planner considers only tables that put each stage on its given rank, run
// each stage's F, B and W ops in microbatch order, and offload only stages that have an offload
// time.
struct Problem {
  std::vector<int> rank_of;  // by stage
  int microbatches = 1;
  Costs costs;
  std::vector<double> limits;  // of memory, for each rank; infinite where there is none
  Objective objective = Objective::Makespan;

  int ranks() const { return static_cast<int>(limits.size()); }
  int stages() const { return static_cast<int>(rank_of.size()); }
  int forwards() const { return stages() * microbatches; }
  // An "activation" is one stage's work on one microbatch. This is its index, below forwards().
  int activation(const Op& op) const { return op.stage * microbatches + op.microbatch; }
  Table empty_table() const;
  std::vector<std::vector<int>> stages_by_rank() const;

  // The time of a transfer between this stage and the next.
  double hop(int stage) const { return rank_of[stage] == rank_of[stage + 1] ? 0 : costs.latency; }
  bool may_offload(int stage) const;
  bool may_offload() const;
  // Whether the stage's B increases the memory of a rank that has a limit. If not, a BW is never
  // better than a B followed by its W, except where its delay gives an offload time to end.
  bool b_takes_memory(int stage) const;

  // When the first microbatch's F or B starts on each stage, if nothing delays it.
  std::vector<double> earliest_starts(OpKind kind) const;
  // The earliest start of each rank's first op.
  std::vector<double> rank_starts() const;
  // Whether every rank holds one of the first ranks() stages. If so, each rank starts at
  // rank_starts() in every table.
  bool has_fixed_starts() const;

  double mean_op_time() const;
  // A unit that divides all the times, if they have one that keeps floating-point sums exact. It is
  // a whole multiple of a power of two.
  std::optional<double> time_quantum() const;
};

// These throw std::invalid_argument for a size, a cost or a limit that cannot be planned for.
void check_planned_size(int stages, int microbatches);
void check_problem(const Problem& problem);

// Whether this valid table is among those that the planner considers, ignoring the memory limits.
bool suits(const Table& table, const Problem& problem);

// How good a table is; lower is better. `value` is the objective, and `tie_break` is the other of
// makespan and span. Both are infinite for a table that exceeds a memory limit.
struct Score {
  double value = kInfinity;
  double tie_break = kInfinity;

  bool fits() const { return value < kInfinity; }
  auto operator<=>(const Score&) const = default;
};
Score score_of(double makespan, double span, Objective objective);
Score score_of(const Table& table, const Problem& problem);

// Whether a value reaches a lower bound, allowing for rounding.
inline bool meets(double value, double bound) { return value <= bound * (1 + 1e-9); }

}  // namespace stagecraft::planner
