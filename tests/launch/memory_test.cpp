// The flags that save memory or drop the barrier, as users give them.

#include <filesystem>

#include "tests/launch/train_fixture.h"

namespace stagecraft::test {
namespace {

class Memory : public Train {
 protected:
  // Large enough for copies to be worth their pages.
  Words run() const {
    return {"--data",   "synthetic", "--seq",      "64",    "--hidden",      "32",
            "--layers", "4",         "--schedule", "gpipe", "--offload-dir", ssd.path()};
  }

  std::vector<Json> field(const char* name) const {
    std::vector<Json> values;
    for (const Json& line : metrics()) values.push_back(line.value(name, Json()));
    return values;
  }

  std::int64_t largest(const char* name) const {
    return std::ranges::max(metrics().back()[name].get<std::vector<std::int64_t>>());
  }

  TempDirectory ssd;
};

TEST_F(Memory, EachWayHoldsLessAndKeepsTheLosses) {
  ASSERT_EQ(train(2, run() + Words{"--offload", "none"}).exit_code, 0);
  const std::vector<Json> losses = field("loss");
  const std::int64_t kept = largest("peak_activation_bytes");
  for (const Words& way : {Words{"--offload", "ssd", "--offload-rate", "100GB"},
                           Words{"--offload", "host", "--offload-policy", "all"},
                           Words{"--offload", "none", "--recompute", "selective"},
                           Words{"--offload", "ssd", "--recompute", "full"}}) {
    const Outcome outcome = train(2, run() + way);
    ASSERT_EQ(outcome.exit_code, 0) << outcome.err;
    EXPECT_EQ(field("loss"), losses);
    EXPECT_LT(largest("peak_activation_bytes"), 0.7 * kept) << outcome.out;
    EXPECT_TRUE(std::filesystem::is_empty(ssd.path()));
  }
}

TEST_F(Memory, ALimitThatCannotBeMetNamesOneThatCan) {
  const Words validated =
      run() + Words{"--val-data", "synthetic", "--val-batches", "1", "--balance", "measured"};
  std::vector<std::int64_t> named;
  std::vector<Json> losses;
  for (const char* tier : {"none", "ssd"}) {
    const Words flags = validated + Words{"--offload", tier, "--out", folder / tier};
    const Outcome refused = train(2, flags + Words{"--memory-limit", "10KiB"});
    expect_refusal(refused, {"--memory-limit is 10240"});
    const std::string advice = "give --memory-limit ";
    named.push_back(std::stoll(refused.err.substr(refused.err.find(advice) + advice.size())));
    // The state that is offloaded must survive a resume.
    const Words within = flags + Words{"--memory-limit", std::to_string(named.back())};
    ASSERT_EQ(train(2, within + Words{"--stop-after", "1"}).exit_code, 75);
    ASSERT_EQ(train(2, within).exit_code, 0);
    EXPECT_LE(largest("peak_bytes"), named.back());
    losses.push_back(metrics().back()["val_loss"]);
  }
  EXPECT_LT(named[1], named[0] / 2);
  EXPECT_EQ(losses[0], losses[1]);
}

TEST_F(Memory, AutoRecomputesWhereNothingElseFits) {
  const Words flags = run() + Words{"--offload", "none", "--json"};
  ASSERT_EQ(train(2, flags + Words{"--schedule", "1f1b", "--recompute", "full"}).exit_code, 0);
  const std::vector<Json> losses = field("loss");
  const std::int64_t limit = largest("peak_bytes");
  const Words automatic = flags + Words{"--schedule", "auto",           "--plan-seconds",
                                        "0.1",        "--memory-limit", std::to_string(limit)};
  const Outcome outcome = train(2, automatic);
  ASSERT_EQ(outcome.exit_code, 0) << outcome.err;
  EXPECT_NE(Json::parse(outcome.out)["recompute"], "none");
  EXPECT_EQ(field("loss"), losses);
  EXPECT_LE(largest("peak_bytes"), limit);
  expect_refusal(train(2, automatic + Words{"--recompute", "none"}), {"give --memory-limit"});
}

TEST_F(Memory, BadFlagsAreRefused) {
  expect_refusal(train(2, run() + Words{"--offload-dir", folder / "absent"}),
                 {"absent", "--offload-dir"});
  expect_refusal(train(0, run() + Words{"--memory-limit", "lots"}), {"'lots'", "40GiB"});
  expect_refusal(train(0, run() + Words{"--offload-policy", "lifetime"}), {"give --memory-limit"});
}

TEST_F(Memory, CopiesShowInTheTraceAndWearIsForetold) {
  const std::string trace = folder / "trace.json";
  const Outcome outcome = train(
      2, run() + Words{"--schedule", "pipeoffload", "--offload-rate", "100GB", "--trace", trace});
  ASSERT_EQ(outcome.exit_code, 0) << outcome.err;
  EXPECT_THAT(outcome.out,
              testing::AnyOf(HasSubstr("would wear out an SSD"), HasSubstr("on no disk")));
  int copies = 0;
  const Json events = Json::parse(contents_of(trace))["traceEvents"];
  for (const Json& event : events) {
    if (event.value("cat", "") != "OFFLOAD" && event.value("cat", "") != "RELOAD") continue;
    ++copies;
    EXPECT_GT(event["ts"], 0);
    EXPECT_GT(event["dur"], 0);
  }
  EXPECT_GT(copies, 0);
}

TEST_F(Memory, PostValidationKeepsTheBitsThroughClippingValidationAndAResume) {
  const Words flags = {"--data",  text(), "--val-fraction", "0.1",   "--val-every", "13",
                       "--steps", "40",   "--schedule",     "zb-2p", "--lr",        "0.02",
                       "--clip",  "1",    "--json"};
  ASSERT_EQ(train(2, flags).exit_code, 0);
  const std::array expected = {field("loss"), field("grad_norm"), field("val_loss")};
  const Words guessing =
      flags + Words{"--optimizer-sync", "post-validate", "--out", folder / "run"};
  int guesses = 0;
  int stood = 0;
  for (const int exit_code : {75, 0}) {
    const Outcome outcome = train(2, guessing + Words{"--stop-after", "20"});
    ASSERT_EQ(outcome.exit_code, exit_code) << outcome.err;
    guesses += Json::parse(outcome.out)["guesses"].get<int>();
    stood += Json::parse(outcome.out)["guesses_stood"].get<int>();
  }
  EXPECT_EQ((std::array{field("loss"), field("grad_norm"), field("val_loss")}), expected);
  EXPECT_GT(stood, 0);
  EXPECT_LT(stood, guesses);
}

TEST_F(Memory, TheCurveTakesOnlyTheShapeOfAModelsFolder) {
  const TempDirectory model;
  model.write("config.json", R"({"model_type": "gpt2", "n_layer": 1, "n_embd": 8, "n_head": 2,
                                 "vocab_size": 16, "n_positions": 4})");
  const Outcome outcome =
      run_program("stagecraft", 0,
                  {"curve", "--device", "cpu", "--model", model.path(), "--strategies", "keep",
                   "--microbatch-sizes", "1", "--steps", "1", "--rounds", "1"});
  EXPECT_EQ(outcome.exit_code, 0) << outcome.err;
  EXPECT_EQ(count_of("\nkeep ", outcome.out), 1);
}

TEST_F(Memory, TheCurveHasAPointForEachStrategyAndSize) {
  const std::string csv = folder / "curve.csv";
  const std::string svg = folder / "curve.svg";
  const Outcome outcome =
      run_program("stagecraft", 0,
                  {"curve",    "--device",       "cpu",   "--layers", "2",  "--hidden",
                   "32",       "--heads",        "2",     "--seq",    "32", "--microbatch-sizes",
                   "1,2",      "--steps",        "1",     "--rounds", "1",  "--offload-dir",
                   ssd.path(), "--offload-rate", "100GB", "--out",    csv,  svg});
  ASSERT_EQ(outcome.exit_code, 0) << outcome.err;
  const std::string rows = contents_of(csv);
  EXPECT_EQ(count_of("\n", rows), 1 + 5 * 2);
  const auto bytes = [&](const std::string& start) {
    return std::stoll(rows.substr(rows.find(start) + start.size()));
  };
  EXPECT_LT(bytes("\nkeep,1,"), bytes("\nkeep,2,"));
  EXPECT_LT(bytes("\nssd,2,"), bytes("\nkeep,2,"));
  EXPECT_LT(bytes("\nfull,2,"), bytes("\nselective,2,"));
  EXPECT_THAT(contents_of(svg), HasSubstr("selective"));
}

TEST_F(Memory, SizingCountsTheBytesThatPipeOffloadDoes) {
  const Outcome outcome = run_program(
      "stagecraft", 0,
      {"sizing", "--layers", "32", "--hidden", "4096", "--heads", "32", "--seq", "4096",
       "--microbatch-size", "1", "--microbatches", "32", "--recompute", "selective", "--json"});
  ASSERT_EQ(outcome.exit_code, 0) << outcome.err;
  const Json json = Json::parse(outcome.out);
  EXPECT_NEAR(json["saved_bytes"].get<double>() / (32 * 20.0 * 32 * 4096 * 4096), 1, 0.01);
  EXPECT_NEAR(json["k_host"].get<double>() / json["k_by_formula"].get<double>(), 1, 0.25);
  EXPECT_DOUBLE_EQ(
      json["ssdtrain_life_seconds"].get<double>() / json["rated_life_seconds"].get<double>(), 215);
}

}  // namespace
}  // namespace stagecraft::test
