#include <gmock/gmock.h>
#include <sys/resource.h>

#include <csignal>
#include <fstream>

#include "runtime/checkpoint/saver.h"
#include "runtime/training/trainer.h"
#include "tests/runtime/pipeline/rig.h"
#include "tests/support/files.h"
#include "tests/support/temp_directory.h"
#include "tests/support/tensors.h"
#include "tests/support/world.h"

namespace stagecraft::test {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;

class Checkpoints : public PipelineTest {
 protected:
  Checkpoints() {
    // Fourteen samples, so that the second pass begins in the middle of the fourth step.
    std::vector<std::uint16_t> tokens;
    for (const double token : random_indices(14 * 5 + 1, kSmall.vocab, 3)) tokens.push_back(token);
    request_.data.paths = {own_.write("tokens.bin", llmc_file(tokens))};
  }

  // Rank 0 removes the shared folder, which the others may still be reading.
  void TearDown() override { world().barrier(); }

  struct Run {
    std::vector<double> results;  // each step's loss and norm
    std::vector<std::string> warnings;
  };

  // Resumes if it can, trains to `last_step` and saves there. Ranks outside the layout get nothing.
  Run run(const LayoutRequest& layout, std::int64_t last_step, const char* name = "run") {
    Run run;
    const bool member = world().rank() < layout.mesh.ranks();
    ProcessGroup group = world().split(member ? 1 : 0);
    request_.mesh.replicas = layout.mesh.data;
    request_.batch.microbatches = layout.microbatches;
    request_.schedule.name = layout.schedule;
    if (!member) return run;
    const PreparedRun job(group, *compute_, request_, Measure::no);
    const RunFolder folder(group, shared_ / name);
    const RunFolder::Resumption from = folder.resume(group, job);
    run.warnings = from.warnings;
    Trainer trainer(group, job, Timed::compute_stream, from.checkpoint.get());
    Saver saver(group, folder, job);
    while (trainer.progress().step < last_step) {
      const StepRecord record = trainer.step();
      run.results.insert(run.results.end(), {record.loss, record.gradient_norm});
    }
    saver.save(trainer.runner().parameters(), trainer.progress(), {.keep = 2});
    saver.finish();
    return run;
  }

  std::vector<std::string> visible() const {
    std::vector<std::string> names;
    for (const fs::path& entry : fs::directory_iterator(shared_ / "run")) {
      if (entry.filename() != ".stagecraft-lock") names.push_back(entry.filename());
    }
    std::ranges::sort(names);
    return names;
  }

  static inline const LayoutRequest kAll{.mesh = {.pipeline = 4}, .microbatches = 4};
  RunDescription request_{
      .model = {.config = kSmall, .seq = 5},
      .optimizer = {.steps = 10, .learning_rate = {.peak = 0.01, .floor = 0.001, .warmup = 3}}};
  TempDirectory own_;
  fs::path shared_ = world().broadcast(own_.path(), 0);
};

TEST_P(Checkpoints, AResumeKeepsTheBitsUnderAnyRankCountAndSchedule) {
  const Run whole = run({.mesh = {.pipeline = 1}, .microbatches = 4}, 10, "whole");
  std::vector<double> pieced;
  for (const Run& part :
       {run(kAll, 2), run({.schedule = "zb-v", .mesh = {.pipeline = 3}, .microbatches = 4}, 4),
        run({.schedule = "zb-h1", .mesh = {.pipeline = 2}, .microbatches = 4}, 10)}) {
    pieced.insert(pieced.end(), part.results.begin(), part.results.end());
  }
  if (world().rank() > 0) return;
  EXPECT_EQ(pieced, whole.results);
  EXPECT_THAT(visible(), ElementsAre("step-00000004", "step-00000010"));
}

TEST_P(Checkpoints, AResumeUnderAnotherReplicaCountAgreesToRounding) {
  const Run whole = run({.mesh = {.pipeline = 1}, .microbatches = 4}, 6, "whole");
  run({.mesh = {.data = 4, .pipeline = 1}, .microbatches = 1}, 2);
  const Run rest = run({.mesh = {.data = 2, .pipeline = 2}, .microbatches = 2}, 6);
  if (world().rank() > 0) return;
  const double tolerance = GetParam().dtype == DType::bf16 ? 2e-2 : 1e-4;
  for (std::size_t index = 0; index < rest.results.size(); ++index) {
    EXPECT_NEAR(rest.results[index] / whole.results[index + 4], 1, tolerance) << index;
  }
}

STAGECRAFT_ON_ALL_BACKENDS(Checkpoints);

// What happens to the files does not depend on the device.
class CheckpointFiles : public Checkpoints {};

TEST_P(CheckpointFiles, ARankReadsLittleMoreThanItsShare) {
  request_.model.config.vocab = 200'000;  // a table of several chunks, which two ranks shard
  run({.mesh = {.pipeline = 1}, .microbatches = 4}, 1);
  const PreparedRun job(world(), *compute_, request_, Measure::no);
  const std::int64_t read = Checkpoint(shared_ / "run/step-00000001")
                                .verify(job.model(), job.layout().plan, world().rank());
  const RankMemory memory = job.layout().memory_of(world().rank());
  // Each moment's shard may end inside a chunk.
  EXPECT_LE(read, memory.weights + memory.optimizer + 2 * kChecksumElements * 4);
  EXPECT_GT(read, memory.optimizer);
}

TEST_P(CheckpointFiles, DamageIsDetectedAndTheOneBeforeIsUsed) {
  const auto flip = [](const fs::path& path, std::int64_t offset) {
    std::string bytes = contents_of(path);
    bytes[(std::ssize(bytes) + offset) % std::ssize(bytes)] ^= 1;
    std::ofstream(path, std::ios::binary) << bytes;
  };
  const fs::path newest = shared_ / "run/step-00000002";
  const std::vector<std::pair<std::function<void()>, const char*>> damage = {
      {[&] { fs::resize_file(newest / "rank-00002.safetensors", 100); }, "has 100 bytes"},
      {[&] { flip(newest / "rank-00001.safetensors", -1); }, "does not match its checksum"},
      {[&] { flip(newest / "rank-00003.safetensors", 20); }, "the header"},
      {[&] { fs::remove(newest / "rank-00000.safetensors"); }, "is missing"},
      {[&] { flip(newest / "manifest.json", -3); }, "manifest.json' does not match"},
      {[&] { fs::resize_file(newest / "manifest.json", 0); }, "is not JSON"}};
  run(kAll, 1);
  const Run expected = run(kAll, 2);
  for (const auto& [harm, words] : damage) {
    if (world().rank() == 0) harm();
    const Run again = run(kAll, 2);
    EXPECT_EQ(again.results, expected.results);
    if (world().rank() == 0) {
      EXPECT_THAT(again.warnings, ElementsAre(HasSubstr(words)));
    }
  }

  if (world().rank() == 0) {
    for (const char* step : {"run/step-00000001", "run/step-00000002"})
      flip(shared_ / step / "rank-00000.safetensors", -9);
  }
  EXPECT_THAT([&] { run(kAll, 3); },
              testing::ThrowsMessage<AgreedFailure>(HasSubstr("no checkpoint")));
}

TEST_P(CheckpointFiles, AWriteThatFailsOnOneRankLeavesTheLastOneWhole) {
  run(kAll, 1);
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit tight{world().rank() == 2 ? 5000 : usual.rlim_cur, usual.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &tight);
  EXPECT_THAT([&] { run(kAll, 2); },
              testing::ThrowsMessage<AgreedFailure>(HasSubstr("step 2 could not be saved")));
  setrlimit(RLIMIT_FSIZE, &usual);
  if (world().rank() == 0) {
    EXPECT_THAT(visible(), ElementsAre("step-00000001"));
  }
  EXPECT_EQ(run(kAll, 2).results.size(), 2);
}

TEST_P(CheckpointFiles, ChangedDataOrAChangedModelIsRefusedByName) {
  run(kAll, 1);
  const RunDescription saved = request_;
  const auto expect_refusal = [&](const char* words) {
    EXPECT_THAT([&] { run(kAll, 2); }, testing::ThrowsMessage<AgreedFailure>(HasSubstr(words)));
    request_ = saved;
  };
  request_.model.config.heads = 2;
  expect_refusal("heads is '2', but the run saved in");
  request_.seed = 9;
  expect_refusal("seed is '9'");
  std::string tokens = contents_of(saved.data.paths[0]);
  tokens[1100] ^= 1;
  request_.data.paths = {own_.write("edited.bin", tokens)};
  expect_refusal("data is '71 tokens with the hash");
}

TEST_P(CheckpointFiles, AFolderServesOneJobAndMustBeShared) {
  {
    const RunFolder first(world(), shared_ / "run");
    EXPECT_THAT([&] { RunFolder(world(), shared_ / "run"); },
                testing::ThrowsMessage<AgreedFailure>(HasSubstr("another job is using it")));
  }
  EXPECT_THAT([&] { RunFolder(world(), own_ / "run"); },
              testing::ThrowsMessage<AgreedFailure>(HasSubstr("all hosts share")));
}

INSTANTIATE_TEST_SUITE_P(On, CheckpointFiles,
                         testing::Values(Backend{DeviceKind::cpu, DType::fp32}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace stagecraft::test
