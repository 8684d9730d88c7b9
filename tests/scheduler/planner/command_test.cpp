#include "tests/support/command.h"

#include <gmock/gmock.h>

#include <fstream>
#include <iterator>
#include <nlohmann/json.hpp>
#include <sstream>

#include "tests/support/temp_directory.h"

namespace stagecraft::test {
namespace {

using nlohmann::json;
using testing::HasSubstr;

Outcome run(const std::string& line, const std::vector<std::string>& more = {}, int ranks = 0) {
  std::istringstream words(line);
  std::vector<std::string> arguments(std::istream_iterator<std::string>(words), {});
  arguments.insert(arguments.end(), more.begin(), more.end());
  return run_program("stagecraft", ranks, arguments);
}

json json_of(const Outcome& outcome) {
  EXPECT_EQ(outcome.exit_code, 0) << outcome.err;
  return json::parse(outcome.out);
}

TEST(PlanCommand, SavesATableThatTimesTheSame) {
  const TempDirectory folder;
  const std::string costs = " --json --time 4,4,2 --latency 1 --memory 2,1 --offload-time 3";
  const json made = json_of(run("plan --ranks 4 --memory-limit 4,4,5,6 --iterations 30000" + costs,
                                {"--out", folder / "plan.csv"}));
  const json read = json_of(run("schedule" + costs, {folder / "plan.csv"}));
  EXPECT_EQ(made["ops"], read["ops"]);
  EXPECT_THAT(made["ops"].dump(), HasSubstr("\"reload\""));
  EXPECT_EQ(made["peak_memory"][0], 4);
  EXPECT_LE(made["lower_bound"], made["makespan"]);
  EXPECT_EQ(made["start"]["value"].get<double>() - made["search"]["gain"].get<double>(),
            made["makespan"]);
}

TEST(PlanCommand, ChoosesAmongThePlacementsOfThatManyChunks) {
  const auto plan = [](const std::string& flags) {
    return json_of(
        run("plan --ranks 3 --memory-limit 5 --latency 1 --iterations 9000 --json " + flags));
  };
  const json v = plan("--placement v");
  const json loop = plan("--placement loop");
  const json either = plan("--chunks 2");
  EXPECT_EQ(either["makespan"], std::min(v["makespan"], loop["makespan"]));
  EXPECT_EQ(either["lower_bound"], std::min(v["lower_bound"], loop["lower_bound"]));
  EXPECT_EQ(plan("")["stages"], 3);
}

TEST(PlanCommand, PlansForAModelATableThatTrains) {
  const TempDirectory folder;
  const std::string model = " --layers 4 --hidden 32 --heads 2 --vocab 64 --seq 16 --json";
  const json made =
      json_of(run("plan --ranks 2 --iterations 9000" + model, {"--out", folder / "plan.csv"}));
  EXPECT_EQ(made["split"].size(), made["stages"]);
  const json trained =
      json_of(run("train --data synthetic --steps 1 --device cpu --threads 1" + model,
                  {"--schedule", folder / "plan.csv"}, 2));
  EXPECT_EQ(trained["split"].size(), made["stages"]);

  const std::string refusal = run("plan --ranks 2 --memory-limit 1000" + model).err;
  const std::string lead = "the smallest possible is ";
  ASSERT_THAT(refusal, HasSubstr(lead));
  const long least = std::stol(refusal.substr(refusal.find(lead) + lead.size()));
  const std::string plan = "plan --ranks 2 --iterations 0" + model + " --memory-limit ";
  EXPECT_EQ(run(plan + std::to_string(least)).exit_code, 0);
  EXPECT_EQ(run(plan + std::to_string(least - 1)).exit_code, 2);
}

TEST(PlanCommand, DrawsTheFrontier) {
  const TempDirectory folder;
  const json points =
      json_of(run("plan --ranks 3 --time 2,2,1 --offload-time 2 --iterations 9000 "
                  "--frontier-limits 3,0.1,2 --json",
                  {"--frontier", folder / "frontier.svg"}))["points"];
  ASSERT_EQ(points.size(), 3);
  EXPECT_TRUE(points[0]["plan"].is_null());
  EXPECT_FALSE(points[1]["schedules"].contains("1f1b"));
  EXPECT_EQ(points[2]["schedules"]["1f1b"], (6 + 2) * 5);
  for (const int index : {1, 2}) {
    for (const char* name : {"pipeoffload", "zb-v", "zb-1p"}) {
      EXPECT_LE(points[index]["plan"]["value"], points[index]["schedules"][name]) << name;
    }
  }
  EXPECT_GT(std::filesystem::file_size(folder / "frontier.svg"), 1000);
}

TEST(PlanCommand, RefusesBadInputAndKeepsTheOutput) {
  const TempDirectory folder;
  const std::string kept = folder.write("kept.csv", "0F0");
  const std::string table = folder.write("table.csv", "0F0,0B0");
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"--placement v --memory 3,1 --memory-limit 5", "the smallest possible is 6;"},
      {"--ranks 2 --memory-limit 1,0.5", "the smallest possible are 1,1;"},
      {"--memory-limit 1,2", "one for each of the 4 ranks"},
      {"--placement v --chunks 3", "two stages"},
      {"--time 1,2", "--time has 2 numbers"},
      {"--time 1,2,3 --model gpt2-124m", "one source"},
      {"--ranks 1024", "past the planner's limit"},
      {"--ranks 32 --microbatches 256 --solver milp", "pairs of ops"},
      {"--chunks 2 --solution " + table, "choose one with --placement"},
      {"--solution " + table, "none of the model's variables"},
      {"--start " + table, "cannot start this plan"},
      {"--frontier curve.svg", "are for one"}};
  for (const auto& [flags, message] : cases) {
    const Outcome outcome = run("plan " + flags, {"--out", kept});
    EXPECT_EQ(outcome.exit_code, 2) << flags;
    EXPECT_THAT(outcome.err, HasSubstr(message));
  }
  EXPECT_EQ(std::filesystem::file_size(kept), 3);
}

}  // namespace
}  // namespace stagecraft::test
