#pragma once

#include <cstdint>
#include <vector>

#include "scheduler/generators/generators.h"

namespace stagecraft::generators {

// The start times of one microbatch's ops. Each later microbatch repeats them one period after the
// one before. This is the building block of "Pipeline Parallelism with Controllable Memory": the
// longer it is stretched in time, the more microbatches are in flight. Stages are placed by
// Problem::zigzag_rank.
struct BuildingBlock {
  std::int64_t period;
  std::vector<std::int64_t> times;  // increasing: each stage's F, then each B from the last stage
  std::vector<std::int64_t> weight_times;  // by stage, or none to leave W ops out

  std::int64_t time(int stage, OpKind kind) const {
    if (kind == OpKind::W) return weight_times[stage];
    return times[kind == OpKind::F ? stage : times.size() - 1 - stage];
  }
};

// The table that results from repeating the building block for every microbatch.
Table repeat(const BuildingBlock& block, const Problem& problem);

// The most memory that any rank holds in that table, counting activations from F to B only.
double peak_memory(const BuildingBlock& block, const Problem& problem);

// How to stretch a microbatch's path through the stages, whose basic timing comes from the costs.
// Pauses are measured in periods.
struct BuildingBlockShape {
  double length = 1;              // as a share of the longest building block that fits
  double down_bias = 1;           // the length of a step down the ranks, relative to one up
  double loss_pause = 0;          // between the last F and the first B
  double forward_fold_pause = 0;  // where the forward pass turns at the bottom of a V
  double backward_fold_pause = 0;
};

// A building block without W ops whose peak memory is within the limit. The limit must be enough
// for one microbatch.
BuildingBlock fitted_block(const Problem& problem, const BuildingBlockShape& shape,
                           double memory_limit);

}  // namespace stagecraft::generators
