#include "scheduler/generators/building_block.h"

#include <algorithm>
#include <cmath>

#include "scheduler/generators/slots.h"

namespace stagecraft::generators {
namespace {

BuildingBlock stretched_block(const Problem& problem, const BuildingBlockShape& shape,
                              double stretch) {
  constexpr std::int64_t kTicksPerPeriod = std::int64_t{1} << 32U;
  constexpr double kLongestStep = 64;  // in periods; keeps the ticks from overflowing
  const double period = problem.time_per_microbatch();
  const int steps = 2 * problem.stages;
  const auto stage_at = [&](int step) { return std::min(step, steps - 1 - step); };

  BuildingBlock block = {kTicksPerPeriod, {0}};
  for (int step = 0; step + 1 < steps; ++step) {
    const bool forward = step < problem.stages;
    const int hop = problem.zigzag_rank(stage_at(step + 1)) - problem.zigzag_rank(stage_at(step));
    const StageCost& cost = problem.costs.of(stage_at(step));
    const double time = (forward ? cost.f : cost.b) + (hop == 0 ? 0 : problem.costs.latency);
    double periods = period > 0 ? stretch * time / period : 0;
    if (hop > 0) periods *= shape.down_bias;
    if (hop == 0) {
      const double fold_pause = forward ? shape.forward_fold_pause : shape.backward_fold_pause;
      periods += std::min(stretch, 1.0) * (step + 1 == steps / 2 ? shape.loss_pause : fold_pause);
    }
    const std::int64_t ticks = std::llround(std::min(kLongestStep, periods) * kTicksPerPeriod);
    block.times.push_back(block.times.back() + 1 + ticks);
  }
  return block;
}

}  // namespace

Table repeat(const BuildingBlock& block, const Problem& problem) {
  std::vector kinds = {OpKind::F, OpKind::B};
  if (!block.weight_times.empty()) kinds.push_back(OpKind::W);
  return sort_by_slot(problem, kinds, [&](const Op& op) {
    return Slot{problem.zigzag_rank(op.stage),
                block.time(op.stage, op.kind) + op.microbatch * block.period};
  });
}

// Memory peaks just after some F of the steady state.
double peak_memory(const BuildingBlock& block, const Problem& problem) {
  const std::int64_t steady = (block.times.back() / block.period + 1) * block.period;
  double peak = 0;
  for (int stage = 0; stage < problem.stages; ++stage) {
    const std::int64_t now = steady + block.time(stage, OpKind::F);
    const int rank = problem.zigzag_rank(stage);
    double held = 0;
    for (int first = 0; first < problem.stages; first += problem.ranks) {
      const int own = first + problem.zigzag_rank(first + rank);
      const std::int64_t in_flight = (now - block.time(own, OpKind::F)) / block.period -
                                     (now - block.time(own, OpKind::B)) / block.period;
      held +=
          std::min<double>(in_flight, problem.microbatches) * problem.costs.of(own).held_after_f;
    }
    peak = std::max(peak, held);
  }
  return peak;
}

BuildingBlock fitted_block(const Problem& problem, const BuildingBlockShape& shape,
                           double memory_limit) {
  const auto is_within_limit = [&](double stretch) {
    return fits(peak_memory(stretched_block(problem, shape, stretch), problem), memory_limit);
  };
  // Bisects for the longest stretch that fits. A stretch of 0 runs one microbatch at a time.
  double longest = 0;
  for (int bit = 1; bit > -15; --bit) {
    if (is_within_limit(longest + std::ldexp(1, bit))) longest += std::ldexp(1, bit);
  }
  // A shorter building block can need more memory, because its ops overlap differently.
  const double wanted = longest * shape.length;
  return stretched_block(problem, shape, is_within_limit(wanted) ? wanted : longest);
}

}  // namespace stagecraft::generators
