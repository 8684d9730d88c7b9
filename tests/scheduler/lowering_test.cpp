#include <gmock/gmock.h>

#include <algorithm>

#include "scheduler/lowering/plan.h"
#include "scheduler/schedules.h"
#include "tests/scheduler/program_checks.h"
#include "tests/scheduler/random_table.h"
#include "tests/scheduler/workloads.h"

namespace stagecraft {
namespace {

Plan lowered(const Table& table, std::uint64_t seed, Purpose purpose = Purpose::train,
             int replicas = 1) {
  std::vector<int> split;
  for (int stage = 0; stage <= table.stages; ++stage) split.push_back(2 * stage);
  return lower(table, split, workload_with(split.back(), seed), {replicas, table.ranks()}, purpose);
}

TEST(Lowering, RandomTablesNeitherDeadlockNorRace) {
  for (std::uint64_t seed = 0; seed < 150; ++seed) {
    SCOPED_TRACE(seed);
    const Table table = random_table(seed, 1 + seed % 5, 8, 5, seed % 2 == 0);
    for (const Purpose purpose : {Purpose::train, Purpose::evaluate}) {
      const Plan plan = lowered(table, seed, purpose, 1 + seed % 3 / 2);
      ASSERT_TRUE(completes_in_single_file(plan));
      check_memory(plan, workload_with(2 * table.stages, seed));
      if (HasFailure()) return;
    }
  }
}

// The most reductions that any rank issues before one of its transfers.
int reductions_before_a_transfer(const Plan& plan) {
  int most = 0;
  for (const Program& program : plan.programs) {
    int issued = 0;
    for (const Instruction& step : program.instructions) {
      if (step.stream == kReductionStream) ++issued;
      if (step.peer >= 0) most = std::max(most, issued);
    }
  }
  return most;
}

// The first reduction starts at once, so it holds nothing up.
TEST(Lowering, NoTransferFollowsAQueueOfSlowReductions) {
  int unpaced = 0;
  for (std::uint64_t seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(seed);
    const Table table = random_table(seed, 2 + seed % 4, 8, 5, seed % 2 == 0);
    std::vector<int> split;
    for (int stage = 0; stage <= table.stages; ++stage) split.push_back(2 * stage);
    Workload workload = workload_with(split.back(), seed);
    const auto plan_on = [&](const Network& network) {
      workload.network = network;
      return lower(table, split, workload, {static_cast<int>(1 + seed % 3), table.ranks()},
                   Purpose::train,
                   {.sync = seed % 5 < 2 ? OptimizerSync::post_validate : OptimizerSync::barrier});
    };
    EXPECT_LE(reductions_before_a_transfer(plan_on({.within_node = {.bandwidth = 1e-3}})), 1);
    EXPECT_LE(reductions_before_a_transfer(plan_on({})), 1) << "on an unknown network";
    unpaced = std::max(unpaced, reductions_before_a_transfer(plan_on({.ordered_launches = false})));

    const Plan interleaved = plan_on({.within_node = {.bandwidth = 50}});
    ASSERT_TRUE(completes_in_single_file(interleaved));
    check_memory(interleaved, workload);
  }
  EXPECT_GT(unpaced, 1);
}

TEST(Lowering, OneFOneBHoldsNoMoreForMoreMicrobatchesAndGPipeDoes) {
  const auto arena = [](const char* name, int microbatches) {
    return lowered(make_schedule(name, {.ranks = 4, .microbatches = microbatches}), 0)
        .programs[0]
        .arena_bytes;
  };
  EXPECT_EQ(arena("1f1b", 8), arena("1f1b", 32));
  // Of the first stage's two layers, each keeps 4 residuals' worth, and the second its input too.
  EXPECT_EQ(arena("gpipe", 32) - arena("gpipe", 8), 24 * 9 * kResidual);
}

TEST(Lowering, NeighboursOnOneRankExchangeNoMessages) {
  const Plan plan = lowered(make_schedule("zb-v", {.ranks = 2, .microbatches = 3}), 0);
  const auto& turn = plan.programs[1].instructions;
  // Four stages have three boundaries, of which one is inside this rank.
  EXPECT_EQ(std::ranges::count(turn, Collective::send, &Instruction::collective), 2 * 3);
  EXPECT_EQ(std::ranges::count(turn, Collective::receive, &Instruction::collective), 2 * 3);
}

TEST(Lowering, ShardsCoverASharedBucketInWholeTiles) {
  const Plan plan =
      lowered(make_schedule("1f1b", {.ranks = 2, .microbatches = 2}), 0, Purpose::train, 3);
  const Sharding& tied = plan.shardings.back()[0];
  using testing::ElementsAre;
  using testing::FieldsAre;
  EXPECT_THAT(tied.holders, ElementsAre(FieldsAre(0, 0), FieldsAre(1, 3), FieldsAre(2, 0),
                                        FieldsAre(3, 3), FieldsAre(4, 0), FieldsAre(5, 3)));
  EXPECT_THAT(tied.shards,
              ElementsAre(FieldsAre(0, 0, 16), FieldsAre(1, 16, 16), FieldsAre(2, 32, 16),
                          FieldsAre(3, 48, 16), FieldsAre(4, 64, 16), FieldsAre(5, 80, 20)));
  EXPECT_EQ(tied.first_tile, 4 * 3);
}

TEST(Lowering, EachSliceOfACutBucketHasItsOwnHoldersAndTiles) {
  Workload workload = workload_with(2, 0);
  workload.buckets[0].is_cut = true;
  workload.smallest_shard = 2;
  const Plan plan = lower(make_schedule("1f1b", {.ranks = 2, .microbatches = 2}), {0, 1, 2},
                          workload, {.data = 2, .pipeline = 2, .tensor = 2}, Purpose::train);
  using testing::ElementsAre;
  using testing::FieldsAre;
  EXPECT_THAT(plan.sharding_of(0, 5),
              FieldsAre(ElementsAre(FieldsAre(1, 0), FieldsAre(5, 0)),
                        ElementsAre(FieldsAre(1, 0, 32), FieldsAre(5, 32, 8)), 3));
  EXPECT_THAT(plan.sharding_of(1, 3).holders,
              ElementsAre(FieldsAre(2, 1), FieldsAre(3, 1), FieldsAre(6, 1), FieldsAre(7, 1)));
  EXPECT_EQ(plan.norm_tiles, 2 * 3 + 3 + 7);
}

TEST(Lowering, TheOrderHashTellsSchedulesApart) {
  const auto hash = [](const char* name) {
    return lowered(make_schedule(name, {.ranks = 2, .microbatches = 4}), 1).order_hash();
  };
  EXPECT_EQ(hash("1f1b"), hash("1f1b"));
  EXPECT_NE(hash("1f1b"), hash("gpipe"));
}

}  // namespace
}  // namespace stagecraft
