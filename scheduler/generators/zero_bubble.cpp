// The schedules that are fitted to the costs. Each repeats a building block and fills its gaps.

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <stdexcept>

#include "scheduler/evaluate.h"
#include "scheduler/generators/building_block.h"
#include "scheduler/generators/generators.h"
#include "scheduler/generators/search.h"

namespace stagecraft::generators {
namespace {

double checked_limit(const Problem& problem, double usual, double least) {
  const double limit = problem.memory_limit.value_or(std::max(usual, least));
  if (!fits(least, limit)) refuse_memory_limit(limit, least);
  return limit;
}

// The peak memory of 1F1B on the same model, where each rank would hold consecutive stages.
double one_f_one_b_memory(const Problem& problem) {
  double peak = 0;
  for (int rank = 0; rank < problem.ranks; ++rank) {
    double held = 0;
    for (int chunk = 0; chunk < problem.chunks; ++chunk) {
      held += problem.costs.of(rank * problem.chunks + chunk).held_after_f;
    }
    peak = std::max(peak, held * std::min(problem.ranks - rank, problem.microbatches));
  }
  return peak;
}

Table fit_to_memory(const Problem& problem, double times_one_f_one_b) {
  check_size_for_fitting(problem);
  const double limit = checked_limit(
      problem, times_one_f_one_b * one_f_one_b_memory(problem),
      problem.most_on_a_rank([](const StageCost& cost) { return cost.held_after_f; }));
  if (problem.chunks == 2) return search(problem, limit, std::nullopt);
  return search(problem, limit, std::nullopt,
                {interleaved_zb(problem), zb_h2(problem), one_f_one_b(problem)});
}

// The building block of a V, in time slots of one op each and with a period of six slots. A step
// down the ranks takes `down` slots, and a step up takes one. The `pause` before the first B keeps
// a rank's ops from falling into the same slot.
BuildingBlock v_block(int ranks, int down, int pause) {
  constexpr int kPeriod = 6;
  BuildingBlock block = {kPeriod, {}, std::vector<std::int64_t>(2 * ranks)};
  for (int step = 0, slot = 0; step < 4 * ranks; ++step) {
    block.times.push_back(slot);
    const bool hops_down = step / ranks % 2 == 0 && (step + 1) % ranks != 0;
    slot += (hops_down ? down : 1) + (step + 1 == 2 * ranks ? pause : 0);
  }
  // Each W takes the first free slot after its B.
  for (int rank = 0; rank < ranks; ++rank) {
    const std::array stages = {2 * ranks - 1 - rank, rank};
    std::array<bool, kPeriod> taken{};
    for (const int stage : stages) {
      for (const OpKind kind : {OpKind::F, OpKind::B})
        taken[block.time(stage, kind) % kPeriod] = true;
    }
    for (const int stage : stages) {
      std::int64_t slot = block.time(stage, OpKind::B);
      while (taken[slot % kPeriod]) ++slot;
      taken[slot % kPeriod] = true;
      block.weight_times[stage] = slot;
    }
  }
  return block;
}

// Fits a table to the memory that the paper counts for this building block, in which all of F's
// memory is held until W.
Table fit_to_block(const Problem& problem, const BuildingBlock& block) {
  check_size_for_fitting(problem);
  Costs counted = problem.costs;
  for (StageCost& cost : counted.stages) cost = {1, 1, 1, cost.held_after_f, cost.held_after_f};
  const double usual = std::ranges::max(evaluate(repeat(block, problem), counted).peak_memory);
  const double least = std::min(usual, peak_memory(block, problem));
  return search(problem, std::min(usual, checked_limit(problem, usual, least)), block);
}

}  // namespace

void check_size_for_fitting(const Problem& problem) {
  constexpr int kMaxFittedForwards = 1 << 20;
  if (problem.stages * problem.microbatches <= kMaxFittedForwards) return;
  throw std::invalid_argument(
      fmt::format("{} stages times {} microbatches is past the limit of {} for a schedule that is "
                  "fitted to the costs; use fewer, or a fixed pattern such as zb-h1 or dualpipe-v",
                  problem.stages, problem.microbatches, kMaxFittedForwards));
}

void refuse_memory_limit(double limit, double least) {
  throw std::invalid_argument(fmt::format(
      "the memory limit is {}, but this schedule cannot run in less than {}; raise the limit",
      limit, least));
}

Table zb_1p(const Problem& problem) { return fit_to_memory(problem, 1); }
Table zb_2p(const Problem& problem) { return fit_to_memory(problem, 2); }
Table zb_v(const Problem& problem) { return fit_to_memory(problem, 1); }

Table v_half(const Problem& problem) {
  return fit_to_block(problem, v_block(problem.ranks, 2, problem.ranks % 2 == 0 ? 3 : 0));
}

Table v_min(const Problem& problem) {
  return fit_to_block(problem, v_block(problem.ranks, 1, problem.ranks % 3 == 0 ? 2 : 0));
}

}  // namespace stagecraft::generators
