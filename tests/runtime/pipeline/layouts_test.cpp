// Any layout must give the result of one rank.

#include <map>
#include <set>

#include "scheduler/schedules.h"
#include "tests/runtime/pipeline/rig.h"
#include "tests/scheduler/random_table.h"
#include "tests/support/world.h"

namespace stagecraft::test {
namespace {

class Layouts : public PipelineTest {
 protected:
  void SetUp() override {
    PipelineTest::SetUp();
    if (compute_) use_model(kSmall);
  }

  const Trained& one_rank(int microbatches) {
    if (!baselines_.contains(microbatches)) baselines_[microbatches] = train_alone(microbatches);
    return baselines_[microbatches];
  }

  std::map<int, Trained> baselines_;
};

bool mirrors_stages(const Table& table) {
  std::set<std::pair<int, int>> held;
  for (int rank = 0; rank < table.ranks(); ++rank) {
    for (const Op& op : table.rows[rank]) held.insert({rank, op.stage});
  }
  return std::ssize(held) > table.stages;
}

TEST_P(Layouts, TheBasicSchedulesGiveTheSameBitsOnOneToFourRanks) {
  for (const char* schedule : {"gpipe", "1f1b", "zb-h1", "zb-v"}) {
    for (int ranks = 1; ranks <= 4; ++ranks) {
      SCOPED_TRACE(testing::Message() << schedule << " on " << ranks);
      expect_same_bits(
          train({.schedule = schedule, .mesh = {.pipeline = ranks}, .microbatches = 3}),
          one_rank(3));
    }
  }
}

TEST_P(Layouts, EveryScheduleGivesTheResultOfOneRank) {
  // Two ranks are the hard case for a transport, since the next rank is also the previous one.
  for (const int ranks : on_cpu() ? std::vector{2, 4} : std::vector{2}) {
    for (const std::string& schedule : schedule_names()) {
      SCOPED_TRACE(testing::Message() << schedule << " on " << ranks);
      const int microbatches = 2 * ranks;
      const std::optional<Trained> trained =
          train({.schedule = schedule, .mesh = {.pipeline = ranks}, .microbatches = microbatches});
      if (mirrors_stages(make_schedule(schedule, {.ranks = ranks, .microbatches = microbatches}))) {
        expect_close(trained, one_rank(microbatches));
      } else {
        expect_same_bits(trained, one_rank(microbatches));
      }
    }
  }
}

TEST_P(Layouts, RandomTablesGiveTheResultOfOneRank) {
  for (int seed = 0; seed < (on_cpu() ? 300 : 8); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    const int ranks = 1 + seed % 4;
    const bool ordered = seed % 8 < 4;
    const Table table = random_table(seed, ranks, model_->layer_count(), 4, ordered);
    const std::optional<Trained> trained = train({.table = table, .mesh = {.pipeline = ranks}});
    if (ordered) {
      expect_same_bits(trained, one_rank(table.microbatches));
    } else {
      expect_close(trained, one_rank(table.microbatches));
    }
  }
}

TEST_P(Layouts, ASplitMayLeaveTheEmbeddingAndTheHeadAlone) {
  expect_same_bits(train({.mesh = {.pipeline = 4}, .microbatches = 1, .blocks = {0, 0.5, 2.5, 0}}),
                   one_rank(1));
}

TEST_P(Layouts, AnUntiedHeadGivesTheSameBitsToo) {
  ModelConfig config = kSmall;
  config.tied = false;
  use_model(config);
  expect_same_bits(train({.schedule = "zb-v", .mesh = {.pipeline = 3}, .microbatches = 2}),
                   one_rank(2));
}

TEST_P(Layouts, ALlamaGivesTheSameBitsToo) {
  use_model(kSmallLlama);
  expect_same_bits(train({.schedule = "zb-v", .mesh = {.pipeline = 3}, .microbatches = 2}),
                   one_rank(2));
}

TEST_P(Layouts, ReplicasAgreeWithOneRankAndKeepTheirBitsOnAnyPipeline) {
  expect_close(train({.mesh = {.data = 3, .pipeline = 1}, .microbatches = 1}), one_rank(3));
  const std::optional<Trained> narrow =
      train({.mesh = {.data = 2, .pipeline = 1}, .microbatches = 2});
  expect_close(narrow, one_rank(4));
  for (const char* schedule : {"zb-h1", "zb-v"}) {
    const std::optional<Trained> wide =
        train({.schedule = schedule, .mesh = {.data = 2, .pipeline = 2}, .microbatches = 2});
    if (narrow) expect_same_bits(wide, *narrow);
  }
}

TEST_P(Layouts, RanksThatPlannedDifferentlyAreRefused) {
  const LayoutRequest request{.schedule = world().rank() == 2 ? "gpipe" : "1f1b",
                              .microbatches = 6};
  EXPECT_THROW(Rig(world(), *kernels_, *model_, request), AgreedFailure);
}

STAGECRAFT_ON_ALL_BACKENDS(Layouts);

}  // namespace
}  // namespace stagecraft::test
