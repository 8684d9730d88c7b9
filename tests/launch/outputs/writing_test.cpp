// Outputs as users give them: by a slip, to a pipe, or on a full disk.

#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>

#include "runtime/output/output_file.h"
#include "tests/launch/outputs/workspace.h"

namespace stagecraft::test {
namespace {

using Writing = Workspace;
using testing::StartsWith;

TEST_F(Writing, TokenizeSparesTheFirstTextThatAPatternGivesToOut) {
  fs::create_directory("t");
  folder.write("t/a.txt", "first");
  folder.write("t/b.txt", "second");
  expect_refusal("tokenize --tokenizer words --out t/*.txt", "not an llm.c token file");
  expect_refusal("tokenize --tokenizer words --out t/*.txt", "move that file away");
  expect_refusal("tokenize --tokenizer words --out t/a.txt 't/*.txt'", "something else");
}

TEST_F(Writing, ShardsReplaceShardsAndNothingElse) {
  const std::string line = "tokenize text.txt --tokenizer words --out t.bin --shard-tokens 9";
  succeed(line);
  succeed(line);
  folder.write("t_000001.bin", "the user's own");
  expect_refusal(line, "a shard of --out names 't_000001.bin'");
}

TEST_F(Writing, AShardKeepsItsLinkAndItsPermissions) {
  constexpr fs::perms kPrivate = fs::perms::owner_read | fs::perms::owner_write;
  succeed("tokenize text.txt --tokenizer words --out far.bin");
  fs::permissions("far.bin", kPrivate);
  fs::create_symlink("far.bin", "t_000001.bin");
  succeed("tokenize text.txt --tokenizer words --out t.bin --shard-tokens 4");
  EXPECT_TRUE(fs::is_symlink("t_000001.bin"));
  EXPECT_EQ(fs::file_size("far.bin"), 1024 + 2 * 4);
  EXPECT_EQ(fs::status("far.bin").permissions(), kPrivate);
}

TEST_F(Writing, TokenizeNamesTheEarlierFileThatItDoesNotReplace) {
  const std::string line = "tokenize text.txt --tokenizer words --out t.bin";
  EXPECT_EQ(succeed(line).err, "");
  EXPECT_THAT(succeed(line + " --shard-tokens 9").err, HasSubstr("'t.bin' is left as it was"));
  EXPECT_THAT(succeed(line).err, HasSubstr("'t_000000.bin' is left as it was"));
}

TEST_F(Writing, TrainSparesItsConfigAndItsModel) {
  folder.write("c.toml", "steps = 1\n");
  expect_refusal(kTrain + "--config c.toml --metrics c.toml", "as --config");
  succeed("export --checkpoint saved --out h");
  expect_refusal("train --data synthetic --model h --trace h/config.json", "as --model");
  expect_refusal(kTrain + "--out saved/step-00000002", "name the run's folder to resume");
}

TEST_F(Writing, AFileMayBeNamedAfterAPreset) {
  for (int time = 0; time < 2; ++time) succeed(kTrain + "--model tiny --trace tiny");
}

TEST_F(Writing, StreamsAreWrittenInPlace) {
  const std::string line = "schedule 1f1b --ranks 1 --microbatches 1 --out ";
  folder.write("log", "earlier\n");
  succeed(line + "/dev/stdout >>log");
  EXPECT_THAT(contents_of("log"), StartsWith("earlier\n0F0,0B0\n1f1b: 1 ranks"));
  EXPECT_THAT(succeed(line + "/dev/stdout | cat").out, StartsWith("0F0,0B0\n1f1b: 1 ranks"));
  succeed(line + "/dev/fd/5 5>five");
  EXPECT_EQ(contents_of("five"), "0F0,0B0\n");

  ASSERT_EQ(mkfifo("pipe.csv", 0600), 0);
  succeed(line + "pipe.csv & timeout 60 cat pipe.csv >read; wait $!");
  EXPECT_EQ(contents_of("read"), "0F0,0B0\n");
  EXPECT_TRUE(fs::is_fifo("pipe.csv"));

  const Outcome trained = succeed(kTrain + "--metrics /dev/stdout --trace /dev/null");
  EXPECT_THAT(trained.out, HasSubstr("\n{\"step\":2,"));
}

TEST_F(Writing, AClosedStandardOutputOrPipeFailsTheCommand) {
  for (const auto& [line, why] :
       {std::pair("schedule 1f1b --out t.csv >&-", "Bad file descriptor"),
        std::pair("schedule 1f1b --json --microbatches 9999 | true", "Broken pipe")}) {
    const Outcome outcome = stagecraft(line);
    EXPECT_EQ(outcome.exit_code, 1) << line;
    EXPECT_THAT(outcome.err, HasSubstr(std::string("standard output: ") + why));
  }
  EXPECT_THAT(contents_of("t.csv"), StartsWith("0F0,"));
}

// While it lasts, a write past so many bytes fails, as on a full disk.
class SizeLimit {
 public:
  explicit SizeLimit(rlim_t bytes) {
    getrlimit(RLIMIT_FSIZE, &usual_);
    const rlimit limit = {bytes, usual_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &limit);
    std::signal(SIGXFSZ, SIG_IGN);
  }
  SizeLimit(const SizeLimit&) = delete;
  SizeLimit& operator=(const SizeLimit&) = delete;
  ~SizeLimit() { setrlimit(RLIMIT_FSIZE, &usual_); }

 private:
  rlimit usual_{};
};

TEST_F(Writing, AWriteThatFailsHalfWayLeavesTheOldTable) {
  succeed("schedule 1f1b --out t.csv");
  const auto before = all_files();
  const SizeLimit limit(8 << 20);  // MPI's own files need some room
  const Outcome outcome = stagecraft("schedule 1f1b --microbatches 200000 --out t.csv");
  EXPECT_EQ(outcome.exit_code, 1);
  EXPECT_THAT(outcome.err, HasSubstr("cannot write 't.csv': File too large"));
  EXPECT_TRUE(all_files() == before);
}

TEST_F(Writing, AReplacedFileKeepsItsPermissions) {
  constexpr fs::perms kPrivate = fs::perms::owner_read | fs::perms::owner_write;
  fs::permissions(folder.write("t.csv", "old"), kPrivate);
  write_output("t.csv", "new");
  EXPECT_EQ(contents_of("t.csv"), "new");
  EXPECT_EQ(fs::status("t.csv").permissions(), kPrivate);
}

}  // namespace
}  // namespace stagecraft::test
