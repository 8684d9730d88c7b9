#include "runtime/output/metrics_file.h"
#include "tests/launch/outputs/workspace.h"

namespace stagecraft::test {
namespace {

using Metrics = Workspace;
using testing::Optional;
using testing::StartsWith;

std::string lines(int first, int last) {
  std::string text;
  for (int step = first; step <= last; ++step) text += "{\"step\":" + std::to_string(step) + "}\n";
  return text;
}

std::optional<std::string> resume(int step) {
  MetricsFile file("m");
  file.resume_after(step);
  return file.write("new\n");
}

TEST_F(Metrics, AFreshRunSetsEachEarlierFileAside) {
  folder.write("m", lines(1, 5));
  EXPECT_THAT(succeed(kTrain + "--metrics m --dry-run").err, Not(HasSubstr("m.1")));
  EXPECT_THAT(succeed(kTrain + "--metrics m").err, HasSubstr("m.1"));
  const std::string first = contents_of("m");
  EXPECT_EQ(std::ranges::count(first, '\n'), 2);
  succeed(kTrain + "--metrics m");
  EXPECT_EQ(contents_of("m.1"), lines(1, 5));
  EXPECT_EQ(contents_of("m.2"), first);
}

TEST_F(Metrics, MayLieInTheRunsFolderAndGoOnAfterAResume) {
  const std::string line = kTrain + "--out runs/a --metrics runs/a/m --trace runs/t.json ";
  succeed(line + "--dry-run");
  succeed(line);
  const std::string first = contents_of("runs/a/m");
  succeed(line + "--steps 3");
  EXPECT_THAT(contents_of("runs/a/m"), StartsWith(first + "{\"step\":3,"));
  EXPECT_FALSE(fs::exists("runs/a/m.1"));
}

TEST_F(Metrics, MayNotTakeANameThatTheRunNeeds) {
  expect_refusal(kTrain + "--out run --metrics run/STOP", "its own use");
  expect_refusal(kTrain + "--out run --metrics run/step-00000002", "a checkpoint's");
  expect_refusal(kTrain + "--out run --metrics m.txt --data '*.txt'", "would match it");
}

TEST_F(Metrics, AResumeDropsOnlyAPartOfALine) {
  for (const int whole : {3, 2}) {  // the disk may have filled at the step that was then saved
    folder.write("m", lines(1, whole) + "{\"ste");
    EXPECT_EQ(resume(3), std::nullopt);
    EXPECT_EQ(contents_of("m"), lines(1, whole) + "new\n");
  }
  EXPECT_FALSE(fs::exists("m.1"));
}

TEST_F(Metrics, AResumeKeepsTheLinesThatItCutsOff) {
  folder.write("m", lines(1, 9));
  EXPECT_THAT(resume(3), Optional(HasSubstr("past step 3")));
  EXPECT_EQ(contents_of("m"), lines(1, 3) + "new\n");
  EXPECT_EQ(contents_of("m.1"), lines(1, 9));
}

// A kill while the file was away would make the next resume start an empty one.
TEST_F(Metrics, AResumeNeverMovesTheFileThatItContinues) {
  folder.write("m", lines(1, 9));
  fs::create_hard_link("m", "same-file");
  resume(3);
  EXPECT_TRUE(fs::equivalent("m", "same-file"));
}

TEST_F(Metrics, AResumeDoesNotAddToAShorterRunsFile) {
  folder.write("m", lines(1, 3));
  EXPECT_THAT(resume(9), Optional(HasSubstr("m.1")));
  EXPECT_EQ(contents_of("m"), "new\n");
  EXPECT_EQ(contents_of("m.1"), lines(1, 3));
}

TEST_F(Metrics, AFailedWriteThrows) {
  EXPECT_THAT([] { MetricsFile("/dev/full").write("a\n"); },
              testing::ThrowsMessage<std::runtime_error>(HasSubstr("No space")));
}

}  // namespace
}  // namespace stagecraft::test
