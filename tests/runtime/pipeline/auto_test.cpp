// The schedule `auto`, and switching tables in mid-run.

#include <cmath>

#include "runtime/planning/choice.h"
#include "runtime/planning/estimates.h"
#include "runtime/planning/replanner.h"
#include "runtime/training/trainer.h"
#include "tests/runtime/pipeline/rig.h"
#include "tests/support/world.h"

namespace stagecraft::test {
namespace {

class Auto : public PipelineTest {
 protected:
  // With free links; over real ones, so small a model would only ever wait for its messages.
  PreparedRun prepare(const std::string& schedule, OptimizerSync sync) const {
    return {world(),
            *compute_,
            {.model = {.config = kSmall, .seq = 5, .microbatch_size = 2},
             .batch = {.microbatches = 4},
             .schedule = {schedule},
             .optimizer = {.steps = 5,
                           .learning_rate = {.peak = 0.01},
                           .adamw = {.max_norm = 0},
                           .sync = sync}},
            estimate_timings(Model(kSmall, {.samples = 2, .seq = 5}), 1e10, 1e10)};
  }
};

TEST_P(Auto, IsNeverSlowerInSimulationThanANamedScheduleThatFits) {
  if (!on_cpu()) GTEST_SKIP() << "choosing needs no device";
  const Model model(
      {.blocks = 7, .hidden = 64, .heads = 2, .mlp_width = 256, .vocab = 900, .positions = 128},
      {.seq = 128});
  const Timings timings = estimate_timings(model, 1e11, 1e10);
  LayoutRequest base{.mesh = {.pipeline = world().size()}, .microbatches = 8};
  const std::int64_t usual = largest_total(make_layout(model, base, timings));
  for (const std::int64_t limit : {2 * usual, usual, usual * 3 / 4}) {
    base.offload.limit = limit;
    base.schedule = "auto";
    const Layout chosen = choose_layout(world(), model, base, timings, /*planner_seconds=*/0.1);
    EXPECT_LE(largest_total(chosen), limit);
    for (const char* name : {"1f1b", "interleaved", "zb-h1", "zb-2p", "zb-v", "v-half", "v-min"}) {
      LayoutRequest named = base;
      named.schedule = name;
      const Layout layout = make_layout(model, named, timings);
      if (largest_total(layout) > limit) continue;
      EXPECT_LE(predicted_seconds(chosen, timings), 1.005 * predicted_seconds(layout, timings))
          << name;
    }
  }
}

// GPipe leaves the search much to find, in pools that hold it all.
TEST_P(Auto, AllRanksSwitchToABetterTableInMidRunWithTheSameLosses) {
  const PreparedRun plain_run = prepare("1f1b", OptimizerSync::barrier);
  Trainer plain(world(), plain_run);
  PreparedRun run = prepare("gpipe", OptimizerSync::post_validate);
  Trainer trainer(world(), run);
  const Layout& first = run.layout();
  const std::int64_t allocated = trainer.runner().allocated_bytes();

  // With no deadline, one round takes the same steps and finds the same table on any machine.
  Replanner replanner(world(), run.plan(), /*seconds=*/INFINITY,
                      {.max_rounds = 1, .idle_priority = false});
  for (int step = 0; step < 2; ++step) EXPECT_EQ(trainer.step().loss, plain.step().loss);
  replanner.wait();
  ASSERT_TRUE(replanner.poll()) << "the search found nothing";
  trainer.runner().switch_to(world(), run.switch_to(replanner.take()));
  EXPECT_LT(predicted_seconds(run.layout(), run.timings()),
            predicted_seconds(first, run.timings()));
  while (!trainer.done()) EXPECT_EQ(trainer.step().loss, plain.step().loss);
  EXPECT_EQ(trainer.runner().allocated_bytes(), allocated);
}

STAGECRAFT_ON_ALL_BACKENDS(Auto);

}  // namespace
}  // namespace stagecraft::test
