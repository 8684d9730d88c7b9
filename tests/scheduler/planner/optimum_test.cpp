// Three ways to the optimum of a small problem, which must agree.

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "scheduler/planner/bounds.h"
#include "scheduler/planner/milp.h"
#include "scheduler/planner/milp/cbc.h"
#include "scheduler/planner/milp/formulation.h"
#include "scheduler/planner/planner.h"
#include "scheduler/planner/search/starts.h"
#include "tests/scheduler/planner/enumeration.h"
#include "tests/scheduler/support.h"

namespace stagecraft::planner {
namespace {

using testing::HasSubstr;

constexpr int kAllNodes = 1'000'000;

double slowest(const Problem& problem) { return score_of(frugal_table(problem), problem).value; }

// Returns the optimum. The MILP knows only the slowest table, and nothing of the search's.
double expect_agreement(const Problem& problem) {
  const double optimum = optimum_by_enumeration(problem);
  EXPECT_LE(lower_bounds(problem).objective, optimum);
  EXPECT_EQ(plan(problem, {.budget = {.iterations = 100'000}, .solver = Solver::Search}).value,
            optimum);

  const MilpResult solved = solve_milp(problem, slowest(problem) + 1, kAllNodes, {});
  EXPECT_TRUE(solved.is_complete);
  EXPECT_EQ(solved.bound, optimum);
  EXPECT_EQ(solved.table ? score_of(*solved.table, problem).value : 0, optimum);
  return optimum;
}

// With --gtest_repeat and --gtest_shuffle, each run has other problems.
int first_seed() {
  return GTEST_FLAG_GET(shuffle) ? 100 * testing::UnitTest::GetInstance()->random_seed() : 0;
}

TEST(Optimum, WithoutOffload) {
  struct Shape {
    Placement placement;
    int ranks;
    int microbatches;
  };
  for (const auto [placement, ranks, microbatches] :
       {Shape{Placement::Linear, 2, 3}, Shape{Placement::Linear, 3, 3}, Shape{Placement::V, 2, 2},
        Shape{Placement::Loop, 2, 2}}) {
    for (int seed = first_seed(); seed < first_seed() + 5; ++seed) {
      SCOPED_TRACE(fmt::format("{} P={} seed {}", name_of(placement), ranks, seed));
      expect_agreement(random_problem(seed, placement, ranks, microbatches, false));
    }
  }
}

// The first rank's activations wait long enough for a round trip.
Problem slow_pipeline(int seed, int ranks, int microbatches, int offloading_ranks) {
  Problem problem = random_problem(seed, Placement::Linear, ranks, microbatches, true);
  problem.costs.latency += 5;
  for (int rank = 0; rank < ranks; ++rank) {
    StageCost& cost = problem.costs.stages[rank];
    if (rank >= offloading_ranks) cost.offload.reset();
    problem.limits[rank] = std::max(cost.held_after_f, cost.held_after_b);
  }
  return problem;
}

TEST(Optimum, WithOffload) {
  int helped = 0;
  for (int seed = first_seed(); seed < first_seed() + 2; ++seed) {
    SCOPED_TRACE(seed);
    Problem problem = slow_pipeline(seed, 2, 3, 1);
    problem.limits[0] = 2 * problem.costs.of(0).held_after_f;
    const double optimum = expect_agreement(problem);
    problem.costs.stages[0].offload.reset();
    helped += optimum < optimum_by_enumeration(problem) ? 1 : 0;
  }
  EXPECT_TRUE(helped > 0 || first_seed() > 0);
}

// The second rank can take a microbatch only because the first is slow to send it.
TEST(Optimum, WithOffloadOnSeveralRanks) {
  int helped = 0;
  for (int seed = first_seed(); seed < first_seed() + 4; ++seed) {
    SCOPED_TRACE(seed);
    Problem problem = slow_pipeline(seed, 3, 2, 2);
    problem.costs.stages[0].f += 8;
    problem.limits[0] = 2 * problem.costs.of(0).held_after_f;
    const double optimum = expect_agreement(problem);
    problem.costs.stages[1].offload.reset();
    helped += optimum < optimum_by_enumeration(problem) ? 1 : 0;
  }
  EXPECT_TRUE(helped > 0 || first_seed() > 0);
}

// The MILP may give a shared channel to either rank, where a table gives it to the first to ask.
TEST(Optimum, OnASharedChannel) {
  Problem problem = {place_stages(Placement::Loop, 2, 2), 1, {{{2, 2, 1, 1, 1, 5}}, 2}, {1, 1}};
  const double alone = expect_agreement(problem);
  problem.costs.ranks_per_channel = 2;
  const double shared = expect_agreement(problem);
  EXPECT_GT(shared, alone);
}

TEST(Milp, ReadsBackTheSolutionsOfOtherSolvers) {
  const Problem problem = random_problem(1, Placement::V, 2, 2, false);
  const Formulation formulation = formulate(problem, slowest(problem));
  const std::vector<double> values = solve_with_cbc(formulation.model, 1e-6, kAllNodes, {}).values;
  std::string gurobi = "# Objective value = 1\r\n";
  std::string cbc = "Optimal - objective value 1\n";
  std::string duals = "# Dual solution values\n";
  for (std::size_t index = 0; index < values.size(); ++index) {
    const std::string& name = formulation.model.variables()[index].name;
    gurobi += fmt::format("{} {:e}\r\n", name, values[index]);
    if (values[index] != 0) cbc += fmt::format("{:7} {:20} {:.8g} 0\n", index, name, values[index]);
    duals += name + " 0\n";
  }
  const double optimum = optimum_by_enumeration(problem);
  for (const std::string& text : {gurobi, cbc, gurobi + duals}) {
    EXPECT_EQ(score_of(read_solution(problem, text), problem).value, optimum);
  }
  const auto message = [&](const std::string& text) {
    return test::refusal([&] { read_solution(problem, text); });
  };
  EXPECT_THAT(message("Infeasible"), HasSubstr("none of the model's variables"));
  EXPECT_THAT(message("F_0_0 none"), HasSubstr("F_0_0 is not followed by a number"));
  EXPECT_THAT(message(gurobi.substr(0, gurobi.size() / 8)),
              HasSubstr("does not solve this problem"));
}

TEST(Milp, ProvesNothingWhenItIsCutShort) {
  const Problem problem = random_problem(2, Placement::V, 3, 4, false);
  const std::atomic<bool> stop = true;
  const MilpResult solved = solve_milp(problem, slowest(problem), kAllNodes, {.stop = &stop});
  EXPECT_FALSE(solved.is_complete);
  EXPECT_LE(solved.bound, lower_bounds(problem).objective);
}

}  // namespace
}  // namespace stagecraft::planner
