#include "launch/flags/flags.h"

#include "tests/support/refusal.h"
#include "tests/support/temp_directory.h"

namespace stagecraft {
namespace {

using test::refuses;
using testing::ElementsAre;

class CommandLine : public testing::Test {
 protected:
  CommandLine() {
    flags.add("NAME", &name, "a name");
    flags.add("--steps", &steps, "how many").at_least(1);
    flags.add("--min-lr", &min_lr, "");
    flags.add("--time", &times, "");
    flags.add("--data", &data, "");
    flags.add("--device", &device, "").one_of({"cpu", "cuda"});
    flags.add("--json", &json, "");
  }

  auto parsing(const std::vector<std::string>& arguments) {
    return [=, this] { flags.parse(arguments); };
  }

  auto configuring(const std::string& toml) {
    return parsing({"--config", folder.write("run.toml", toml)});
  }

  test::TempDirectory folder;
  Flags flags{"train", "Trains."};
  std::string name;
  int steps = 7;
  std::optional<double> min_lr;
  std::vector<double> times;
  std::vector<std::string> data;
  std::string device;
  bool json = false;
};

TEST_F(CommandLine, SetsEachKindOfValueAndKeepsDefaults) {
  flags.parse({"zb-v", "--min-lr=-1e-3", "--time", "1,2.5,3", "--data", "a,b", "c", "--json"});
  EXPECT_EQ(name, "zb-v");
  EXPECT_EQ(steps, 7);
  EXPECT_EQ(min_lr, -1e-3);
  EXPECT_THAT(times, ElementsAre(1, 2.5, 3));
  EXPECT_THAT(data, ElementsAre("a,b", "c"));
  EXPECT_TRUE(json);
}

TEST_F(CommandLine, TheLastOfARepeatedFlagCounts) {
  flags.parse({"--steps", "0", "--steps", "3", "--time", "1,2", "--time", "4", "--device", "tpu",
               "--device", "cpu"});
  EXPECT_EQ(steps, 3);
  EXPECT_THAT(times, ElementsAre(4));
  EXPECT_EQ(device, "cpu");
}

TEST_F(CommandLine, NumbersAreDecimalAndFinite) {
  flags.parse({"--steps", "010"});
  EXPECT_EQ(steps, 10);
  EXPECT_THAT(parsing({"--steps", "0x10"}), refuses("'0x10'", "whole number"));
  EXPECT_THAT(parsing({"--min-lr", "inf"}), refuses("'inf'", "finite"));
  EXPECT_THAT(parsing({"--min-lr", "1e999"}), refuses("'1e999'", "no larger"));
  EXPECT_THAT(parsing({"--time", "1,2,"}), refuses("--time is ''"));
  EXPECT_THAT(parsing({"--json=maybe"}), refuses("'maybe'", "true or false"));
}

TEST_F(CommandLine, AConfigFilesWordsStayAsTheyAre) {
  times = {1};
  json = true;
  configuring("data = ['[a,b]', '']\ntime = []\njson = false")();
  EXPECT_THAT(data, ElementsAre("[a,b]", ""));
  EXPECT_THAT(times, ElementsAre());
  EXPECT_FALSE(json);
}

TEST_F(CommandLine, HelpShowsDefaults) {
  EXPECT_THAT(flags.parse({"--help"}).value(), testing::ContainsRegex("--steps N.*7.*how many"));
}

TEST_F(CommandLine, HelpWinsOverABadValue) { EXPECT_TRUE(flags.parse({"--steps", "0", "--help"})); }

TEST_F(CommandLine, RefusesWithTheValueAndTheRule) {
  EXPECT_THAT(parsing({"--stesp", "3"}), refuses("unknown flag '--stesp'", "did you mean --steps"));
  EXPECT_THAT(parsing({"a", "b"}), refuses("unexpected argument 'b'"));
  EXPECT_THAT(parsing({"--steps"}), refuses("--steps"));
  EXPECT_THAT(parsing({"--steps", "0"}), refuses("--steps is '0'", "at least 1"));
  EXPECT_THAT(parsing({"--steps", "2.5"}), refuses("whole number"));
  EXPECT_THAT(parsing({"--steps", "99999999999"}), refuses("2147483647"));
  EXPECT_THAT(parsing({"--min-lr", "nan"}), refuses("finite"));
  EXPECT_THAT(parsing({"--time", "1,,3"}), refuses("--time is ''"));
  EXPECT_THAT(parsing({"--device", "tpu"}), refuses("'tpu'", "cpu, cuda"));
}

TEST_F(CommandLine, WinsOverAConfigFileAsWindowsSavesIt) {
  const std::string toml =
      "\xef\xbb\xbfsteps = 5\r\nmin_lr = 0.1\r\nname = 'gpipe'\r\ndevice = "
      "'cpu'\r\n\r\n[train]\r\ntime = [1, 2]\r\n"
      "data = ['x y', 'z']\r\njson = true";
  flags.parse({"--config", folder.write("run.toml", toml), "--device", "cuda"});
  EXPECT_EQ(steps, 5);
  EXPECT_EQ(min_lr, 0.1);
  EXPECT_EQ(name, "gpipe");
  EXPECT_EQ(device, "cuda");
  EXPECT_THAT(times, ElementsAre(1, 2));
  EXPECT_THAT(data, ElementsAre("x y", "z"));
  EXPECT_TRUE(json);
}

TEST_F(CommandLine, ABadConfigFileIsRefusedWithItsLine) {
  EXPECT_THAT(configuring("\nstep = 5"), refuses("run.toml line 2", "'step'", "--steps"));
  EXPECT_THAT(configuring("steps = 0"), refuses("run.toml line 1", "at least 1"));
  EXPECT_THAT(configuring("steps = [1, 2]"), refuses("a single value"));
  EXPECT_THAT(configuring("json = ''"), refuses("line 1: json is ''", "true or false"));
  EXPECT_THAT(configuring("device = cpu"), refuses("line 1 is not TOML"));
  EXPECT_THAT(configuring("[model]\nsteps = 1"), refuses("'model'"));
  EXPECT_THAT(configuring("\ndevice = 'tpu'"), refuses("run.toml line 2: device is 'tpu'"));
  EXPECT_THAT(configuring({"a\0=\0", 4}), refuses("UTF-16 with no byte-order mark"));
  EXPECT_THAT(configuring("\xff\xfes"), refuses("UTF-16"));
  EXPECT_THAT(configuring("\nname = 'caf\xe9 noir'"), refuses("line 2", "UTF-8"));
  std::string deep = "a";
  while (deep.size() < 1'000'000) deep += ".a";
  EXPECT_THAT(configuring(deep + " = 1"), refuses("line 1", "4096 dots"));
}

}  // namespace
}  // namespace stagecraft
