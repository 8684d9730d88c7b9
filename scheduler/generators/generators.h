#pragma once

#include <algorithm>
#include <functional>
#include <limits>
#include <optional>
#include <vector>

#include "scheduler/costs.h"
#include "scheduler/table.h"

// The built-in schedules. make_schedule checks their arguments and their results.
// A "fitted" schedule is one that tries many tables to find the fastest for the given costs.
namespace stagecraft::generators {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Problem {
  int ranks;
  int microbatches;
  int chunks;
  int stages;
  Costs costs;
  std::optional<double> memory_limit;
  // If set, a fitted schedule calls this between its trials, and ends early when it returns true.
  std::function<bool()> has_tried_enough;
  // A fitted schedule minimises makespan + span_weight * span. The span has the larger weight
  // because the papers compare schedules by it.
  double span_weight = 4;

  bool should_stop() const { return has_tried_enough && has_tried_enough(); }
  Table empty_table() const { return {stages, microbatches, std::vector<std::vector<Op>>(ranks)}; }

  // The rank of a stage when the stages go down the ranks and back up, repeatedly. This covers the
  // linear, V and wave placements.
  int zigzag_rank(int stage) const {
    return stage / ranks % 2 == 0 ? stage % ranks : ranks - 1 - stage % ranks;
  }

  // Sums `measure` over each rank's stages in the zigzag placement, and returns the largest sum.
  template <typename Measure>
  double most_on_a_rank(Measure measure) const {
    std::vector<double> sums(ranks);
    for (int stage = 0; stage < stages; ++stage)
      sums[zigzag_rank(stage)] += measure(costs.of(stage));
    return std::ranges::max(sums);
  }
  double time_per_microbatch() const {
    return most_on_a_rank([](const StageCost& cost) { return cost.f + cost.b + cost.w; });
  }
};

// Whether `memory` is within `limit`, allowing for the rounding of sums taken in another order.
inline bool fits(double memory, double limit) { return memory <= limit * (1 + 1e-9); }

// Throws std::invalid_argument if the problem is too large for a fitted schedule.
void check_size_for_fitting(const Problem& problem);
// Throws std::invalid_argument, for a schedule that needs `least` memory and is given `limit`.
[[noreturn]] void refuse_memory_limit(double limit, double least);

// one_f_one_b.cpp
Table one_f_one_b(const Problem& problem);
Table zb_h2(const Problem& problem);
Table looped_bfs(const Problem& problem);  // with one chunk, this is GPipe
Table interleaved(const Problem& problem);
Table interleaved_zb(const Problem& problem);  // with one chunk, this is ZB-H1
// PipeOffload's generalised interleaving. Microbatches visit the chunks in rounds of about
// `round_size`, and each W directly follows its B. Rank 0's warm-up has `depth` - 1 more forwards
// than the last rank's. A depth of more than twice the round size would deadlock.
Table generalised_interleaving(const Problem& problem, int round_size, int depth);

// pipeoffload.cpp
Table pipeoffload(const Problem& problem);

// zero_bubble.cpp
Table zb_1p(const Problem& problem);
Table zb_2p(const Problem& problem);
Table zb_v(const Problem& problem);
Table v_half(const Problem& problem);
Table v_min(const Problem& problem);

// waves.cpp
Table chimera(const Problem& problem);
Table hanayo(const Problem& problem);

// dualpipe.cpp
Table dualpipe(const Problem& problem);
Table dualpipe_v(const Problem& problem);

}  // namespace stagecraft::generators
