#include "scheduler/planner/search/exact_annealer.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "scheduler/dataflow.h"
#include "scheduler/evaluate.h"
#include "scheduler/generators/generators.h"
#include "scheduler/planner/search/edits.h"
#include "scheduler/planner/search/row_memory.h"

namespace stagecraft::planner {
namespace {

bool try_change(std::vector<Op>& row, const Problem& problem, Random& random) {
  constexpr int kLongestRotation = 7;
  const int first = random.below(std::ssize(row));
  const int most = std::min<int>(kLongestRotation, std::ssize(row) - first);
  const bool fuses_to_delay = problem.may_offload();
  std::vector<Op> changed;
  const int count = random.one_in(3)
                        ? propose_edit(row, first, problem, fuses_to_delay, random, changed)
                        : propose_rotation(std::span(row).subspan(first, most), random, changed);
  if (count > 0) splice<Op>(row, first, count, changed);
  return count > 0;
}

struct Judgement {
  Score score;
  double energy = kInfinity;
};

// The energy is the objective plus a penalty for each rank that exceeds its memory limit. `price`
// is the penalty for barely exceeding it. A table that deadlocks has infinite energy.
Judgement judge(const Table& table, const Problem& problem, double price) {
  const std::vector<std::size_t> visited = walk(table, [](int, const Op&, int) {});
  if (!std::ranges::equal(visited, table.rows, {}, {}, &std::vector<Op>::size)) return {};
  const Evaluation result = evaluate(table, problem.costs);
  double excess = 0;
  for (int rank = 0; rank < table.ranks(); ++rank) {
    const double peak = result.peak_memory[rank];
    if (!generators::fits(peak, problem.limits[rank])) excess += 2 - problem.limits[rank] / peak;
  }
  const Score score = score_of(result.makespan, result.span, problem.objective);
  return {excess > 0 ? Score{} : score, score.value + price * excess};
}

}  // namespace

Table anneal_exactly(Table table, const Problem& problem, std::int64_t trials, double heat,
                     Random& random, Budget& budget) {
  const double temperature = heat * problem.mean_op_time();
  const double price = problem.mean_op_time() * (1 + 8 * random.uniform());
  Judgement current = judge(table, problem, price);
  Table best = table;
  Score best_score = current.score;
  std::vector<Op> old_row;
  for (std::int64_t trial = 0; trial < trials && !budget.is_spent(); ++trial) {
    budget.iterations -= 3 * problem.forwards();
    std::vector<Op>& row = table.rows[random.below(table.ranks())];
    old_row = row;
    constexpr int kMostDraws = 20;
    for (int draw = 0, wanted = 1 + random.below(2); draw < kMostDraws && wanted > 0; ++draw) {
      wanted -= try_change(row, problem, random) ? 1 : 0;
    }
    const Judgement next = judge(table, problem, price);
    const double cooling = 1 - static_cast<double>(trial) / static_cast<double>(trials);
    if (next.score < best_score) {
      best_score = next.score;
      best = table;
    }
    if (next.energy <= current.energy - temperature * cooling * std::log(random.uniform())) {
      current = next;
    } else {
      std::swap(row, old_row);
    }
  }
  return best;
}

}  // namespace stagecraft::planner
