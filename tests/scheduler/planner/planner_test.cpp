#include "scheduler/planner/planner.h"

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <future>
#include <optional>
#include <random>

#include "scheduler/evaluate.h"
#include "scheduler/planner/bounds.h"
#include "scheduler/planner/search/search.h"
#include "scheduler/schedules.h"
#include "tests/scheduler/planner/enumeration.h"
#include "tests/scheduler/random_table.h"
#include "tests/scheduler/support.h"

namespace stagecraft::planner {
namespace {

using test::refusal;
using testing::HasSubstr;

// The 1.5B model of "Zero Bubble Pipeline Parallelism", Table 5, on 8 ranks.
const StageCost kPaperStage = {18522, 18086, 9337, 201216, 73728};

Problem paper_problem(Placement placement, double activations, std::optional<double> offload = {}) {
  Problem problem = {place_stages(placement, 8, placement == Placement::Linear ? 1 : 2),
                     24,
                     {{kPaperStage}, 601},
                     std::vector(8, activations * kPaperStage.held_after_f)};
  problem.costs.stages[0].offload = offload;
  return problem;
}

Options searching(std::int64_t iterations, std::uint64_t seed = 0) {
  return {.budget = {.iterations = iterations}, .seed = seed, .solver = Solver::Search};
}

// `plan` itself throws if the checker rejects a table, or a table beats the bound.
TEST(Planner, KeepsAnyLimitUnderAnyCosts) {
  std::mt19937 engine(
      11 + (GTEST_FLAG_GET(shuffle) ? testing::UnitTest::GetInstance()->random_seed() : 0));
  const auto draw = [&] {
    return std::array{0.0, 0.1, 0.7, 1.0, 1.0, 1.3, 2.0, 6.0}.at(engine() % 8);
  };
  for (int trial = 0; trial < 90; ++trial) {
    SCOPED_TRACE(trial);
    const auto placement = static_cast<Placement>(trial % 3);
    const int ranks = 1 + trial % 4;
    const int chunks = placement == Placement::Loop ? 2 + trial % 2
                       : placement == Placement::V  ? 2
                                                    : 1;
    Problem problem = {place_stages(placement, ranks, chunks),
                       1 + trial % 7,
                       {{}, draw(), 1 + trial % 5 / 3},
                       std::vector<double>(ranks),
                       engine() % 2 == 0 ? Objective::Span : Objective::Makespan};
    const bool offloads = engine() % 2 == 0;
    for (int stage = 0; stage < problem.stages(); ++stage) {
      problem.costs.stages.push_back({draw(), draw(), draw(), draw(), draw()});
      if (offloads) problem.costs.stages.back().offload = draw();
    }
    problem.limits = least_memory(problem);
    for (double& limit : problem.limits) limit += draw();
    const Result result = plan(problem, {.budget = {.iterations = 10'000}});
    EXPECT_NO_THROW(validate(result.table));
    EXPECT_TRUE(suits(result.table, problem));
    EXPECT_EQ(score_of(result.table, problem).value, result.value);
    EXPECT_NEAR(result.starts[0].second - result.search.gain - result.milp.gain, result.value,
                1e-9);
  }
}

// The bound must hold for any table, under limits that are just what that table needs.
TEST(Bounds, NeverExceedATablesTime) {
  for (int seed = 0; seed < 600; ++seed) {
    const auto placement = static_cast<Placement>(seed % 3);
    Problem problem = random_problem(seed, placement, 1 + seed % 5, 1 + seed % 11, seed % 2 == 0);
    const std::array names = {"zb-h2", "pipeoffload", "dualpipe-v"};
    const Table table = make_schedule(names.at(seed % 3),
                                      {problem.ranks(), problem.microbatches, {}, problem.costs});
    problem.limits = evaluate(table, problem.costs).peak_memory;
    ASSERT_LE(lower_bounds(problem).objective, score_of(table, problem).value) << seed;
  }
}

TEST(Planner, ProvesThePapersLinearSchedulesOptimal) {
  const Result tight = plan(paper_problem(Placement::Linear, 8), searching(200'000));
  EXPECT_EQ(tight.value, 1'310'405);
  EXPECT_TRUE(tight.is_optimal);
  const Result roomy = plan(paper_problem(Placement::Linear, 16), searching(200'000));
  EXPECT_EQ(roomy.value, 24 * 45'945 + 7 * (18'522 + 601));
  EXPECT_EQ(roomy.lower_bound, roomy.value);
}

TEST(Planner, HalvesPipeOffloadsIdleTimeOnASlowChannel) {
  const Problem problem = paper_problem(Placement::Loop, 8, 45'945);
  const Evaluation named = evaluate(
      make_schedule("pipeoffload", {8, 24, 2, problem.costs, problem.limits[0]}), problem.costs);
  const Result result = plan(problem, searching(2'000'000));
  EXPECT_LT(result.value - named.work, (named.makespan - named.work) / 2);
  EXPECT_TRUE(has_offloads(result.table));
}

TEST(Planner, OffloadsOnlyWhatItsLimitNeeds) {
  EXPECT_FALSE(
      has_offloads(plan(paper_problem(Placement::Linear, 24, 9000), searching(50'000)).table));
}

TEST(Planner, NamesTheSmallestPossibleLimit) {
  for (const bool offloads : {false, true}) {
    for (int seed = 0; seed < 8; ++seed) {
      Problem problem =
          random_problem(seed, seed % 2 == 0 ? Placement::V : Placement::Loop, 2, 1, offloads);
      const double least = std::ranges::max(least_memory(problem));
      problem.limits = {least, least};
      EXPECT_LT(plan(problem, searching(0)).value, kInfinity);
      problem.limits = {least - 0.5, least - 0.5};
      EXPECT_EQ(optimum_by_enumeration(problem), kInfinity) << seed;
      EXPECT_THAT(refusal([&] { plan(problem, searching(0)); }),
                  HasSubstr(fmt::format("the smallest possible is {};", least)));
    }
  }
}

// With the table's own placement, and just the memory that it needs.
Problem problem_of(const Table& table, const Costs& costs,
                   Objective objective = Objective::Makespan) {
  Problem problem = {std::vector<int>(table.stages), table.microbatches, costs,
                     evaluate(table, costs).peak_memory, objective};
  for (int rank = 0; rank < table.ranks(); ++rank) {
    for (const Op& op : table.rows[rank]) problem.rank_of[op.stage] = rank;
  }
  return problem;
}

Table searched(const Table& start, const Problem& problem, std::uint64_t seed, Budget budget) {
  Search search(problem, {{"given", start, score_of(start, problem)}}, seed);
  search.run(budget, 0);
  return search.best().table;
}

TEST(Search, IsAFunctionOfItsSeedAndBudgetAndOnlyGainsWithMore) {
  const Table start = make_schedule("dualpipe-v", {8, 24});
  const Problem problem = problem_of(start, {{kPaperStage}, 601});
  const auto run = [&](std::uint64_t seed, std::int64_t iterations) {
    return searched(start, problem, seed, {.iterations = iterations});
  };
  const auto time = [&](const Table& table) { return evaluate(table, problem.costs).makespan; };
  auto beside = std::async(std::launch::async, run, 1, 20'000);
  const Table early = run(1, 20'000);
  EXPECT_EQ(beside.get(), early);
  EXPECT_NE(run(2, 20'000), early);
  EXPECT_LT(time(early), time(start));
  EXPECT_LE(time(run(1, 100'000)), time(early));
  EXPECT_EQ(run(1, 0), start);
}

TEST(Search, EndsWhenAnotherThreadSaysSo) {
  const Table start = make_schedule("hanayo", {8, 24});
  const Problem problem = problem_of(start, {{kPaperStage}, 601});
  std::atomic<bool> stop = false;
  auto result = std::async(std::launch::async, searched, start, problem, 0, Budget{.stop = &stop});
  EXPECT_EQ(result.wait_for(std::chrono::milliseconds(20)), std::future_status::timeout);
  stop = true;
  EXPECT_NO_THROW(validate(result.get()));
}

TEST(Planner, ImprovesAGivenTableOfAnyPlacement) {
  int gains = 0;
  for (int seed = 0; seed < 200; ++seed) {
    const Table start = with_random_offloads(random_table(seed, 1 + seed % 4, 7, 6, true), seed);
    const Problem problem =
        problem_of(start, {{{3, 4, 2, 2, 3, 2}}, 1}, static_cast<Objective>(seed % 2));
    const Options options = {.budget = {.iterations = 3000}, .starts = {{"given", start}}};
    if (!suits(start, problem)) {
      EXPECT_THAT(refusal([&] { plan(problem, options); }), HasSubstr("order of microbatches"));
      continue;
    }
    const double gain = score_of(start, problem).value - plan(problem, options).value;
    EXPECT_GE(gain, 0);
    gains += gain > 0 ? 1 : 0;
  }
  EXPECT_GT(gains, 10);
}

}  // namespace
}  // namespace stagecraft::planner
