#include "tests/support/command.h"

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "tests/support/temp_directory.h"

namespace stagecraft::test {
namespace {

using nlohmann::json;
using testing::HasSubstr;

Outcome schedule(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), "schedule");
  return run_program("stagecraft", 0, arguments);
}

TEST(ScheduleCommand, GivesTheSameJsonForASavedTable) {
  const TempDirectory folder;
  const std::string path = folder / "a \"table\".csv";
  const json made =
      json::parse(schedule({"zb-h1", "--ranks", "2", "--microbatches", "4", "--time", "0.1,0.2,0.1",
                            "--memory", "4,2", "--out", path, "--json"})
                      .out);
  EXPECT_DOUBLE_EQ(made["makespan"], 1.8);
  EXPECT_EQ(made["peak_memory"], json({8, 6}));
  ASSERT_EQ(made["ops"].size(), 24);
  EXPECT_EQ(made["ops"][13], json({{"rank", 1},
                                   {"stage", 1},
                                   {"microbatch", 0},
                                   {"op", "B"},
                                   {"start", 0.2},
                                   {"end", 0.2 + 0.2}}));

  const json read = json::parse(schedule({path, "--time", "0.1,0.2,0.1", "--json"}).out);
  EXPECT_EQ(read["schedule"], path);
  EXPECT_EQ(read["ops"], made["ops"]);
  EXPECT_FALSE(json::parse(schedule({path, "--json", "--no-ops"}).out).contains("ops"));
}

TEST(ScheduleCommand, ListsAndDraws) {
  EXPECT_THAT(schedule({}).out, HasSubstr("dualpipe-v"));
  const Outcome outcome = schedule({"1f1b", "--ranks", "2", "--microbatches", "3"});
  EXPECT_THAT(outcome.out, HasSubstr("rank 1 ....F0--X0"));
  EXPECT_THAT(outcome.out, HasSubstr("25.00%"));
}

TEST(ScheduleCommand, RefusesBadInputAndKeepsTheOutput) {
  const TempDirectory folder;
  const std::string kept = folder.write("kept.csv", "0F0");
  const std::string table = folder.write("table.csv", "0F0,0B0");
  const std::vector<std::pair<std::vector<std::string>, std::string>> cases = {
      {{"1f1b", "--time", "1,2", "--out", kept}, "--time has 2 numbers"},
      {{"1f1b", "--ranks", "65536", "--microbatches", "65536"}, "past the limit"},
      {{table, "--ranks", "2"}, "--ranks is 2, but"},
      {{table, "--out", folder / "picture.png"}, ".csv or .svg"}};
  for (const auto& [arguments, message] : cases) {
    const Outcome outcome = schedule(arguments);
    EXPECT_EQ(outcome.exit_code, 2);
    EXPECT_THAT(outcome.err, HasSubstr(message));
  }
  EXPECT_EQ(std::filesystem::file_size(kept), 3);
}

}  // namespace
}  // namespace stagecraft::test
