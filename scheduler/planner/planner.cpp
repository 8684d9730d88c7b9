#include "scheduler/planner/planner.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <limits>
#include <stdexcept>

#include "scheduler/evaluate.h"
#include "scheduler/planner/bounds.h"
#include "scheduler/planner/cache.h"
#include "scheduler/planner/checker.h"
#include "scheduler/planner/milp.h"
#include "scheduler/planner/search/search.h"

namespace stagecraft::planner {
namespace {

// CBC seldom finishes a larger model within seconds, and its bound is then no better than ours.
constexpr std::int64_t kMostPairsWorthSolving = 900;
// The iterations that the search gets before the MILP runs, for each forward in the table.
constexpr std::int64_t kIterationsBeforeMilp = 20'000;
// One node of the MILP takes about as long as this many iterations.
constexpr std::int64_t kIterationsPerNode = 5'000;
constexpr double kSecondsToSimplify = 0.03;  // past the deadline
constexpr double kShareForStarts = 0.45;
constexpr double kShareForMilp = 0.5;

std::string refusal_of(const std::vector<double>& limits, const std::vector<double>& least) {
  if (std::ranges::adjacent_find(limits, std::not_equal_to{}) == limits.end()) {
    return fmt::format("the memory limit is {}, but the smallest possible is {}; raise it to that",
                       limits[0], std::ranges::max(least));
  }
  return fmt::format(
      "the memory limits are {}, but the smallest possible are {}; raise those that are lower",
      fmt::join(limits, ","), fmt::join(least, ","));
}

class Planner {
 public:
  Planner(const Problem& problem, const Options& options)
      : problem_(problem), options_(options), budget_(options.budget) {
    // Leaves time for the work that follows the search.
    budget_.deadline -= 6e-6 * problem.forwards();
    if (!options.cache_folder.empty()) cache_.emplace(options.cache_folder);
  }

  Result run() {
    const double began = now();
    result_.lower_bound = lower_bounds(problem_).objective;
    Search search(problem_, gather_starts(), options_.seed);
    result_.start_seconds = now() - began;

    if (!is_settled_) solve(search);
    result_.origin = search.best().name;
    result_.table = simplified(search.best().table, problem_,
                               {.deadline = options_.budget.deadline + kSecondsToSimplify});
    result_.value = score_of(result_.table, problem_).value;
    result_.search.gain += search.best().score.value - result_.value;
    Timeline timeline;
    evaluate(result_.table, problem_.costs, &timeline);
    check_plan(problem_, timeline, result_.value);
    if (!meets(result_.lower_bound, result_.value)) {
      throw std::logic_error(
          fmt::format("the planner's table takes {}, under its lower bound of {}", result_.value,
                      result_.lower_bound));
    }
    result_.is_optimal = is_proven(result_.value);
    result_.lower_bound = std::min(result_.lower_bound, result_.value);
    if (cache_ && !is_settled_) {
      const CachedPlan plan = {result_.table, result_.lower_bound,
                               cached_.seconds + (now() - began),
                               cached_.iterations + result_.iterations};
      if (const auto failure = cache_->store(problem_, plan)) result_.notices.push_back(*failure);
    }
    return std::move(result_);
  }

 private:
  bool is_proven(double value) const {
    const double tolerance = result_.bound_is_milps ? kMilpTolerance * problem_.mean_op_time() : 0;
    return meets(value, result_.lower_bound + tolerance);
  }

  std::vector<Start> gather_starts() {
    std::vector<Start> starts;
    const auto offer = [&](const std::string& name, const Table& table) {
      const Score score = score_of(table, problem_);
      if (score.fits()) starts.push_back({name, table, score});
    };
    for (const auto& [name, table] : options_.starts) offer(name, table);
    if (cache_) consult_cache(offer);
    if (!is_settled_) {
      std::ranges::move(
          make_starts(problem_, result_.lower_bound, budget_.share_of_time(kShareForStarts)),
          std::back_inserter(starts));
    }
    if (starts.empty()) throw TooLittleMemory(problem_.limits, least_memory(problem_));
    std::ranges::stable_sort(starts, {}, &Start::score);
    for (const Start& start : starts) {
      const auto name = &std::pair<std::string, double>::first;
      if (std::ranges::count(result_.starts, start.name, name) > 0) continue;
      result_.starts.emplace_back(start.name, start.score.value);
    }
    return starts;
  }

  // A cached plan is the answer if it is proven best, or has already had as much time or as many
  // iterations as this budget allows.
  void consult_cache(const std::function<void(const std::string&, const Table&)>& offer) {
    Cache::Findings findings = cache_->look_up(problem_);
    result_.notices = std::move(findings.notices);
    if (findings.exact) {
      cached_ = *std::move(findings.exact);
      offer("cache", cached_.table);
      result_.bound_is_milps = cached_.lower_bound > result_.lower_bound;
      result_.lower_bound = std::max(result_.lower_bound, cached_.lower_bound);
      is_settled_ = is_proven(score_of(cached_.table, problem_).value) ||
                    cached_.iterations >= budget_.iterations ||
                    cached_.seconds >= 0.9 * (budget_.deadline - now());
    }
    for (const Table& table : findings.near) offer("near case in the cache", table);
  }

  void solve(Search& search) {
    if (options_.solver == Solver::Milp) return run_milp(search, budget_);
    if (options_.solver == Solver::Automatic && pairs_of_ops(problem_) <= kMostPairsWorthSolving &&
        problem_.has_fixed_starts()) {
      Budget first = budget_.share_of_time(1.0 / 3);
      first.iterations = std::min(first.iterations, kIterationsBeforeMilp * problem_.forwards());
      run_search(search, first);
      run_milp(search, budget_.share_of_time(kShareForMilp));
    }
    run_search(search, budget_);
  }

  void run_search(Search& search, Budget budget) {
    if (is_proven(search.best().score.value)) return;
    const std::int64_t allowed = budget.iterations;
    account(result_.search, search, [&] { search.run(budget, result_.lower_bound); });
    result_.iterations += allowed - budget.iterations;
    budget_.iterations -= allowed - budget.iterations;
  }

  void run_milp(Search& search, const Budget& budget) {
    if (is_proven(search.best().score.value) || budget.is_spent()) return;
    account(result_.milp, search, [&] {
      const auto nodes = static_cast<int>(std::min<std::int64_t>(
          budget.iterations / kIterationsPerNode, std::numeric_limits<int>::max()));
      const MilpResult solved = solve_milp(problem_, search.best().score.value, nodes, budget);
      if (solved.table) search.offer({"MILP", *solved.table, score_of(*solved.table, problem_)});
      result_.bound_is_milps = result_.bound_is_milps || solved.bound > result_.lower_bound;
      result_.lower_bound = std::max(result_.lower_bound, solved.bound);
      result_.binaries = solved.binaries;
      result_.rows = solved.rows;
      result_.nodes = solved.nodes;
    });
  }

  static void account(Phase& phase, const Search& search, const std::function<void()>& work) {
    const double began = now();
    const double before = search.best().score.value;
    work();
    phase.gain += before - search.best().score.value;
    phase.seconds += now() - began;
  }

  const Problem& problem_;
  const Options& options_;
  Budget budget_;
  std::optional<Cache> cache_;
  CachedPlan cached_;
  bool is_settled_ = false;  // whether the cached plan is the answer
  Result result_;
};

}  // namespace

TooLittleMemory::TooLittleMemory(const std::vector<double>& limits,
                                 const std::vector<double>& least)
    : std::invalid_argument(refusal_of(limits, least)) {}

std::vector<double> least_memory(const Problem& problem) {
  Problem limited = problem;
  std::ranges::fill(limited.limits, 0);
  return evaluate(frugal_table(limited), problem.costs).peak_memory;
}

Result plan(const Problem& problem, const Options& options) {
  check_problem(problem);
  if (options.solver == Solver::Milp) check_milp_size(problem, kMostPairsToSolve);
  for (const auto& [name, table] : options.starts) {
    if (suits(table, problem)) continue;
    throw std::invalid_argument(fmt::format(
        "{} has another size, placement or order of microbatches than the plan; leave it out",
        name));
  }
  return Planner(problem, options).run();
}

}  // namespace stagecraft::planner
