#include "scheduler/planner/search/search.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "scheduler/planner/search/exact_annealer.h"

namespace stagecraft::planner {
namespace {

constexpr int kFirstSweeps = 24;
constexpr int kColdPasses = 4;
constexpr int kMostSweeps = 6000;
constexpr int kSweepsBetweenChecks = 8;
constexpr std::size_t kFewestCandidates = 2;

// How a parameter falls during a round. It begins between `mild` and `bold`, and ends at `last`.
struct Cooling {
  double mild;
  double bold;
  double last;
};
struct AnnealingSchedule {
  Cooling softness;
  Cooling heat;
};
// The soft maximum also grows with the number of paths. On a large table that effect outweighs a
// small gain, unless the softness is low.
constexpr AnnealingSchedule kWithoutOffloads = {{0.02, 1, 0.006}, {0.012, 0.6, 0.008}};
// A wait for a reload can be as long as several ops, so paths that are that much shorter than the
// critical one must count too.
constexpr AnnealingSchedule kWithOffloads = {{0.15, 2.5, 0.02}, {0.01, 0.15, 0.004}};

// Interpolates geometrically from `first` to `last`, as `progress` goes from 0 to 1.
double between(double first, double last, double progress) {
  return first * std::pow(last / first, progress);
}

bool is_small(const Problem& problem) { return problem.forwards() <= 32; }
bool is_large(const Problem& problem) { return problem.forwards() >= 1000; }

}  // namespace

Search::Search(const Problem& problem, std::vector<Start> starts, std::uint64_t seed)
    : problem_(problem),
      random_(seed),
      sweeper_(problem, random_.next()),
      candidates_(std::move(starts)),
      sweeps_(kFirstSweeps) {
  std::ranges::stable_sort(candidates_, {}, &Start::score);
  best_ = candidates_.front();
  // With offloads, a start's reloads are placed late, so its first score says little about its
  // promise. More starts are then kept.
  const std::size_t most = problem.may_offload() ? std::clamp(6000 / problem.forwards(), 4, 32) : 5;
  candidates_.resize(std::min(candidates_.size(), most));
  // On a large table there is no time to bring a slow start level with the others.
  if (problem.may_offload() || !is_large(problem)) return;
  std::erase_if(candidates_, [&](const Start& candidate) {
    return candidate.score.value > 1.02 * best_.score.value;
  });
}

void Search::offer(const Start& found) {
  if (found.score < best_.score) best_ = found;
}

void Search::run(Budget& budget, double bound) {
  while (!budget.is_spent() && !meets(best_.score.value, bound)) {
    if (next_candidate_ < candidates_.size()) {
      anneal(candidates_[next_candidate_], budget, bound);
      continue;
    }
    if (is_small(problem_) || problem_.may_offload() || candidates_.empty()) polish(budget);
    begin_pass();
  }
}

void Search::begin_pass() {
  std::ranges::stable_sort(candidates_, {}, &Start::score);
  next_candidate_ = 0;
  // On a large table there is time for only a few rounds, and short rounds at a low temperature on
  // every candidate gain the most.
  if (is_large(problem_) && !problem_.may_offload() && ++cold_passes_ < kColdPasses) return;
  candidates_.resize(
      std::min(candidates_.size(), std::max(kFewestCandidates, (candidates_.size() + 1) / 2)));
  const double growth = candidates_.size() > kFewestCandidates ? 2 : 1.4;
  sweeps_ = std::min(kMostSweeps, static_cast<int>(sweeps_ * growth));
}

// Runs one round on a candidate. A short round starts at a low temperature, and only refines the
// table. A long round may start hot enough to rearrange it.
void Search::anneal(Start& candidate, Budget& budget, double bound) {
  if (!sweeper_.load(candidate.table)) {
    candidates_.erase(candidates_.begin() + static_cast<std::ptrdiff_t>(next_candidate_));
    return;
  }
  ++next_candidate_;
  const AnnealingSchedule& schedule = problem_.may_offload() ? kWithOffloads : kWithoutOffloads;
  const double round_length = std::min(1.0, std::log(1.0 * sweeps_ / kFirstSweeps) / 4);
  const double boldness =
      (0.1 + 0.9 * round_length) * std::pow(random_.uniform(), 1 - round_length / 2);
  const double softness = between(schedule.softness.mild, schedule.softness.bold, boldness);
  const double heat =
      between(schedule.heat.mild, schedule.heat.bold, round_length * random_.uniform());
  Table last_fitting = candidate.table;  // the latest table that is known to fit
  for (int sweep = 1; sweep <= sweeps_ && !budget.is_spent(); ++sweep) {
    const double progress = 1.0 * sweep / sweeps_;
    Score score = sweeper_.sweep(between(softness, schedule.softness.last, progress * progress),
                                 between(heat, schedule.heat.last, progress));
    budget.iterations -= sweeper_.cells();
    // With offloads, only an evaluation of the whole table shows whether it fits, and how ranks
    // take turns on a shared channel.
    if (problem_.may_offload() &&
        (score < candidate.score || (sweeps_ - sweep) % kSweepsBetweenChecks == 0)) {
      Table table = sweeper_.table();
      score = score_of(table, problem_);
      if (score.fits()) last_fitting = std::move(table);
      if (!score.fits()) sweeper_.load(last_fitting);
    }
    // At the end of a round, an equally good table also replaces the candidate, so that the search
    // can cross a plateau.
    if (score < candidate.score || (sweep == sweeps_ && score.value == candidate.score.value)) {
      candidate.table = sweeper_.table();
      candidate.score = score;
      offer(candidate);
      if (meets(score.value, bound)) return;
    }
  }
}

// Runs the exact annealer on the best table. On a small table it gets about as much work as a round
// of sweeps. On a large one it gets less, since it could try too few changes to matter.
void Search::polish(Budget& budget) {
  const std::int64_t trials = is_small(problem_) || candidates_.empty() ? 2 * sweeps_ : sweeps_ / 4;
  const double heat = between(0.02, is_small(problem_) ? 3 : 0.1, random_.uniform());
  Table table = anneal_exactly(best_.table, problem_, trials, heat, random_, budget);
  const Score score = score_of(table, problem_);
  offer({best_.name, std::move(table), score});
}

Table simplified(const Table& table, const Problem& problem, const Budget& budget) {
  if (!problem.may_offload()) return table;
  const MemoryRules rules(problem);
  Table lighter = table;
  for (int rank = 0; rank < table.ranks(); ++rank) {
    MemoryRow row(rules, rank, table.rows[rank]);
    row.simplify(budget);
    lighter.rows[rank] = row.cells();
  }
  return score_of(lighter, problem).value <= score_of(table, problem).value ? lighter : table;
}

}  // namespace stagecraft::planner
