#include "runtime/training/trainer.h"

#include <gmock/gmock.h>

#include <cmath>

#include "tests/runtime/pipeline/rig.h"
#include "tests/support/files.h"
#include "tests/support/temp_directory.h"
#include "tests/support/tensors.h"
#include "tests/support/world.h"

namespace stagecraft::test {
namespace {

class Training : public PipelineTest {
 protected:
  static RunDescription request() {
    return {.config = kSmall,
            .microbatch_size = 2,
            .seq = 5,
            .layout = {.microbatches = 2},
            .measure = Measure::no};
  }

  // The first group that this rank holds.
  static const ParameterStore::State& a_group_of(Trainer& trainer) {
    int index = 0;
    while (!trainer.runner().parameters().bucket(index).weights) ++index;
    return trainer.runner().parameters().bucket(index);
  }

  TempDirectory folder_;
};

TEST_P(Training, ValidationCountsEachSampleOnceAndLeavesTrainingAlone) {
  std::vector<std::uint16_t> tokens;
  for (const double token : random_indices(11 * 5 + 3, kSmall.vocab, 2)) tokens.push_back(token);
  RunDescription validated = request();
  validated.layout.replicas = 2;
  const PreparedRun plain_job(world(), *compute_, validated);
  validated.data.validation_paths = {folder_.write("val.bin", llmc_file(tokens))};
  const PreparedRun job(world(), *compute_, validated);
  const Recipe recipe{.steps = 3, .learning_rate = {.peak = 0.01}, .validate_every = 2};
  Trainer plain(world(), plain_job, recipe);
  Trainer trainer(world(), job, recipe);

  const NamedValues weights = named_weights(job.model(), job.weights());
  std::vector<std::vector<std::int32_t>> samples;  // a batch of 8, and 3 more
  for (auto first = tokens.begin(); first + 5 < tokens.end(); first += 5)
    samples.emplace_back(first, first + 6);
  EXPECT_NEAR(trainer.validate() / reference_step(kSmall, weights, samples).loss, 1,
              GetParam().dtype == DType::bf16 ? 2e-4 : 1e-6);

  for (const bool validates : {false, true, true}) {
    const StepRecord record = trainer.step();
    EXPECT_EQ(record.validation_loss.has_value(), validates);
    EXPECT_EQ(record.loss, plain.step().loss);
  }
}

TEST_P(Training, AllRanksSkipAStepThatIsNotFiniteAndStopAfterTen) {
  const PreparedRun job(world(), *compute_, request());
  Trainer trainer(world(), job, {.steps = 20, .learning_rate = {.peak = 0.01}});
  Stream& stream = job.kernels().stream();
  EXPECT_FALSE(trainer.step().skipped());

  const ParameterStore::State& group = a_group_of(trainer);
  for (const Tensor& weights : {group.weights, group.master}) {
    if (world().rank() == 1) upload(stream, {INFINITY}, weights.element_range(0, 1));
  }
  const Values moments = download(stream, group.moments[1]);
  for (int step = 0; step < 10; ++step) EXPECT_TRUE(trainer.step().skipped());
  EXPECT_TRUE(same_bits(download(stream, group.moments[1]), moments));
  EXPECT_THAT([&] { trainer.step(); },
              testing::ThrowsMessage<AgreedFailure>(testing::HasSubstr("10 steps in a row")));
}

STAGECRAFT_ON_ALL_BACKENDS(Training);

}  // namespace
}  // namespace stagecraft::test
