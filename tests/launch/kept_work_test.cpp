// However a run ends, its work is kept.

#include <fmt/core.h>
#include <sys/wait.h>

#include <cstdlib>

#include "tests/launch/run_fixture.h"

namespace stagecraft::test {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::IsEmpty;

class KeptWork : public RunTest {
 protected:
  // Runs a script in the test's folder. In it, `"${train[@]}"` is an endless run, and `under_way`
  // waits for that run's first step.
  Outcome shell(const std::string& script) const {
    std::string text = "train=('" +
                       (fs::read_symlink("/proc/self/exe").parent_path() / "stagecraft").string() +
                       "'";
    for (const std::string& word : small) text += " " + word;
    text += R"( --steps 10000000 --metrics metrics.jsonl)
      under_way() { until [[ -s metrics.jsonl ]]; do sleep 0.01; done; }
      rm -f metrics.jsonl
    )";
    folder.write("script.sh", text + script);
    const int status = std::system(  // NOLINT(bugprone-command-processor): the shell is the subject
        ("cd '" + folder.path().string() +
         "' && timeout -s KILL 100 bash script.sh >out 2>err </dev/null")
            .c_str());
    return {WEXITSTATUS(status), contents_of(folder / "out"), contents_of(folder / "err")};
  }

  Json saved_step(const std::string& run = "run") const {
    return manifest(run)["progress"]["step"];
  }
};

TEST_F(KeptWork, ARunOnRealDataSavesUnasked) {
  const Words brief = small + Words{"--steps", "2"};
  expect_exit(0, brief + Words{"--no-save"});
  expect_exit(0, brief + Words{"--dry-run"});
  expect_exit(0, {"train", "--device", "cpu", "--data", "synthetic", "--seq", "4", "--steps", "1"});
  expect_exit(2, brief + Words{"--heads", "3"});
  expect_refusal(here(brief + Words{"--no-save", "--out", "run"}), {"--no-save", "--out"});
  EXPECT_FALSE(exists(folder / "stagecraft-runs"));

  const Outcome outcome = expect_exit(75, brief + Words{"--stop-after", "1", "--json"}, 2);
  const std::string run = Json::parse(outcome.out)["out"];
  EXPECT_THAT(outcome.err,
              testing::AllOf(HasSubstr("saving in 'stagecraft-runs/"), HasSubstr("or 15 minutes"),
                             HasSubstr("`touch " + run + "/STOP` or send mpirun SIGUSR1"),
                             HasSubstr("`stagecraft train --out " + run + "` resumes")));
  expect_exit(0, {"train", "--out", run});
  EXPECT_EQ(saved_step(run), 2);
  expect_exit(0, brief);
  EXPECT_EQ(entries("stagecraft-runs", "").size(), 2);
}

TEST_F(KeptWork, ASignalSavesAndExitsWith75) {
  for (const std::string signal : {"INT", "TERM", "HUP"}) {
    const Outcome outcome = shell("signal=" + signal + R"(
      env --default-signal "${train[@]}" --out $signal & under_way; kill -$signal $!; wait $!)");
    EXPECT_EQ(outcome.exit_code, 75) << outcome.err;
    EXPECT_THAT(outcome.out, HasSubstr("SIG" + signal + " came"));
    EXPECT_EQ(outcome.err.find("another Ctrl-C quits") != std::string::npos, signal == "INT");
    EXPECT_EQ(saved_step(signal), metrics().back()["step"]);
  }
}

// mpirun waits that many seconds before it sends the ranks SIGTERM, and again before it kills them.
// Meanwhile it reads no output, so a rank that prints much would block.
TEST_F(KeptWork, CtrlCUnderMpirunSavesIfThereIsTime) {
  const Outcome outcome = shell(R"(
    env --default-signal mpirun --allow-run-as-root --oversubscribe -np 2 \
      --mca odls_base_sigkill_timeout 3 "${train[@]}" --out run --save-every 10000000 \
      --log-every 10000000 &
    under_way; kill -INT $!; wait $!)");
  ASSERT_EQ(entries("run").size(), 1) << outcome.err;
  EXPECT_EQ(saved_step(), metrics().back()["step"]);
}

TEST_F(KeptWork, TheClockSavesTooAndPushesOutNoCheckpointThatWasAskedFor) {
  expect_exit(
      0,
      small + Words{"--steps", "9", "--save-every", "4", "--save-minutes", "1e-12", "--out", "run"},
      2);
  EXPECT_THAT(entries("run"),
              ElementsAre("step-00000004", "step-00000007", "step-00000008", "step-00000009"));
}

TEST_F(KeptWork, AFullDiskUnderTheMetricsSavesFirst) {
  for (const int ranks : {0, 2}) {
    const std::string run = "run" + std::to_string(ranks);
    EXPECT_THAT(expect_exit(1, small + Words{"--metrics", "/dev/full", "--out", run}, ranks).err,
                testing::AllOf(HasSubstr("/dev/full"), HasSubstr("Step 2 is saved")));
    EXPECT_EQ(saved_step(run), 2);
  }
}

TEST_F(KeptWork, AFullDiskUnderTheTraceSaysThatTheRunIsSaved) {
  EXPECT_THAT(
      expect_exit(1, small + Words{"--steps", "2", "--trace", "/dev/full", "--out", "run"}, 2).err,
      testing::AllOf(HasSubstr("/dev/full"), HasSubstr("Step 2 is saved in 'run'")));
}

// The same command would start a new run in a new folder.
TEST_F(KeptWork, AFailedSaveNamesTheFolderToResumeFrom) {
  const Outcome outcome = shell(R"(ulimit -f 16; "${train[@]}" --stop-after 1)");
  EXPECT_EQ(outcome.exit_code, 1);
  EXPECT_THAT(outcome.err,
              testing::ContainsRegex("'stagecraft-runs/[-0-9]+', and give that folder as --out"));
}

TEST_F(KeptWork, AClosedPipeSavesFirst) {
  const Outcome outcome = shell(
      R"("${train[@]}" --out run --save-every 10000000 | grep -q '^step .* loss'; exit "${PIPESTATUS[0]}")");
  EXPECT_EQ(outcome.exit_code, 1);
  EXPECT_THAT(outcome.err, testing::AllOf(HasSubstr("Broken pipe"), HasSubstr("is saved")));
  EXPECT_EQ(saved_step(), metrics().back()["step"]);
}

// Ctrl-C ends `tee` too, and the run then cannot print where it saved.
TEST_F(KeptWork, CtrlCInAPipeSaysThatTheRunIsSaved) {
  const Outcome outcome = shell(R"(
    mkfifo pipe
    env --default-signal "${train[@]}" --out run --save-every 10000000 --log-every 10000000 >pipe &
    grep -q '^step .* loss' pipe; kill -INT $!; wait $!)");
  EXPECT_EQ(outcome.exit_code, 1);
  EXPECT_THAT(outcome.err, HasSubstr("Step " + saved_step().dump() + " is saved"));
}

TEST_F(KeptWork, DataThatIsRewrittenOrCutSavesFirstAndResumesOnceRestored) {
  const std::string tokens = llmc_file(std::vector<std::uint16_t>(500, 7));
  folder.write("other.bin", llmc_file(std::vector<std::uint16_t>(500, 8)));
  for (const auto& [launcher, change] :
       {std::pair<std::string, std::string>{"", "dd if=other.bin of=tokens.bin conv=notrunc"},
        {"mpirun --allow-run-as-root --oversubscribe -np 2", "truncate -s 0 tokens.bin"}}) {
    fs::remove_all(folder / "run");
    folder.write("tokens.bin", tokens);
    const Outcome outcome = shell(fmt::format(R"(
      {} "${{train[@]/text.txt/tokens.bin}}" --out run --save-every 10000000 &
      under_way; {}; wait $!)",
                                              launcher, change));
    EXPECT_EQ(outcome.exit_code, 1) << outcome.err;
    const std::int64_t step = metrics().back()["step"];
    EXPECT_THAT(outcome.err,
                testing::AllOf(HasSubstr("'tokens.bin' changed during the run"),
                               HasSubstr("Step " + std::to_string(step) + " is saved")));
    expect_exit(2, {"train", "--out", "run", "--time-limit", "0"});
    folder.write("tokens.bin", tokens);
    expect_exit(75, {"train", "--out", "run", "--time-limit", "0"});
    EXPECT_EQ(saved_step(), step + 1);
  }
}

TEST_F(KeptWork, ADivergingRunFailsAndKeepsItsLastHealthyCheckpoint) {
  for (const std::string rate : {"1000", "1e30"}) {  // to a huge loss, and to none at all
    const std::string run = "run" + rate;
    expect_exit(75, small + Words{"--steps", "30", "--lr", "0.01", "--save-every", "1", "--keep",
                                  "2", "--out", run, "--stop-after", "5"});
    const double healthy = score({"--checkpoint", run});
    // The loss of step 6 is still good, and the weights that it leaves are not.
    expect_exit(75, {"train", "--out", run, "--lr", rate, "--stop-after", "9"});
    EXPECT_THAT(expect_exit(1, {"train", "--out", run}, 2).err,
                testing::AllOf(HasSubstr("diverged"), HasSubstr(run + "/step-00000005")));
    EXPECT_THAT(entries(run), ElementsAre("step-00000005"));
    EXPECT_EQ(entries(run, "diverged-").size(), 2);
    EXPECT_EQ(score({"--checkpoint", run}), healthy);
    expect_exit(0, {"train", "--out", run});
    EXPECT_LT(score({"--checkpoint", run}), healthy);
  }
  EXPECT_THAT(expect_exit(1, small + Words{"--lr", "1000", "--steps", "5", "--no-save"}).err,
              HasSubstr("diverged"));
}

TEST_F(KeptWork, AStopDoesNotPruneTheLastHealthyCheckpoint) {
  expect_exit(75,
              small + Words{"--steps", "9", "--keep", "1", "--out", "run", "--stop-after", "5"});
  expect_exit(75, {"train", "--out", "run", "--lr", "1000", "--stop-after", "6"});
  expect_exit(1, {"train", "--out", "run"});
  EXPECT_THAT(entries("run"), ElementsAre("step-00000005"));
  expect_exit(0, {"train", "--out", "run"});
  EXPECT_THAT(entries("run"), ElementsAre("step-00000009"));
}

TEST_F(KeptWork, OnlyRankZeroNeedsTheDefaultFolderInItsEnvironment) {
  const Outcome outcome = shell(R"(
    mpirun --allow-run-as-root --oversubscribe \
      -np 1 env STAGECRAFT_DEFAULT_OUT=run "${train[@]}" --stop-after 1 : \
      -np 1 "${train[@]}" --stop-after 1)");
  ASSERT_EQ(outcome.exit_code, 75) << outcome.err;
  EXPECT_EQ(saved_step(), 1);
}

TEST_F(KeptWork, TheDefaultFolderIsCheckedLikeOneThatAFlagNames) {
  const Outcome outcome = shell(R"(STAGECRAFT_DEFAULT_OUT=run "${train[@]}" --metrics run)");
  EXPECT_EQ(outcome.exit_code, 2);
  EXPECT_THAT(outcome.err, HasSubstr("--out names it too"));
}

// Stand-ins for Slurm's two programs run the command, and note a requeue.
TEST_F(KeptWork, TheSlurmJobIsRequeuedUnlessItsUserStoppedIt) {
  fs::create_directory(folder / "bin");
  for (const auto& [name, body] :
       {std::pair{"bin/srun", R"(while [[ $1 == --* ]]; do shift; done; exec "$@")"},
        {"bin/scontrol", R"(echo "$@" >requeued)"}}) {
    fs::permissions(folder.write(name, std::string("#!/bin/bash\n") + body), fs::perms::owner_all);
  }
  const auto job = [&](const std::string& rest) {
    const Outcome outcome = shell(
        "rm -f requeued; PATH=$PWD/bin:$PATH SLURM_JOB_ID=7 SLURM_CPUS_PER_TASK=1 bash "
        "'" STAGECRAFT_SBATCH R"(' "${train[@]}" )" +
        rest);
    EXPECT_EQ(outcome.exit_code, 75) << outcome.err;
    return contents_of(folder / "requeued");
  };
  EXPECT_EQ(job("--time-limit 0"), "requeue 7\n");
  EXPECT_EQ(job("--time-limit 0"), "requeue 7\n");
  EXPECT_EQ(saved_step("stagecraft-runs/job-7"), 2);
  EXPECT_THAT(job("--stop-after 3"), IsEmpty());
  EXPECT_THAT(job("& under_way; touch stagecraft-runs/job-7/STOP; wait $!"), IsEmpty());
  EXPECT_THAT(entries("", ".stagecraft"), IsEmpty());
}

}  // namespace
}  // namespace stagecraft::test
