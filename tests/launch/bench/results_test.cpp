// All that follows from measurements, on made-up ones.

#include "runtime/measure/benchmark/results.h"

#include <gmock/gmock.h>

#include <algorithm>

#include "launch/commands/bench/report.h"
#include "model/model.h"
#include "runtime/measure/benchmark/sweep.h"
#include "runtime/profile/hardware.h"
#include "tests/support/refusal.h"

namespace stagecraft::benchmark {
namespace {

using test::refuses;
using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;

const Case& gpt2_124m() {
  return *std::ranges::find(named_workloads(), "gpt2-124m", &Case::workload);
}

Row row_of(const std::string& schedule, const std::vector<double>& seconds) {
  Row row{.what = {.workload = "gpt2-124m",
                   .model = gpt2_124m().model,
                   .seq = 1000,
                   .microbatch_size = 25,
                   .microbatches = 8,
                   .schedule = schedule,
                   .ranks = 2}};
  if (seconds.empty()) {
    row.reason = "it needs more memory";
    return row;
  }
  row.measured = {.devices = 2,
                  .flops_per_token = 8e8,
                  .warmup_steps = 1,
                  .step_seconds = seconds,
                  .loss = 10.1 / 3,
                  .makespan_bubble = 0.11,
                  .span_bubble = 0.07,
                  .split = {8.5, 3.5},
                  .peak_bytes = {std::int64_t{40} << 30, 123},
                  .rank_seconds = {{1, 2, 3, 4}, {5, 6, 7, 8}}};
  return row;
}

Results results_of(std::vector<Row> rows) {
  return {.environment = {.version = "1.2.3",
                          .command = "stagecraft bench 'a \"b\"'",
                          .device = "cuda",
                          .device_name = "A card",
                          .dtype = "bf16",
                          .peak_flops = 1e15,
                          .ranks = 2,
                          .hosts = {"node1", "node2"}},
          .probes = {.devices = {{7e14, 3e12, 5e10, 4e10}, {5.8e14, 3e12, 5e10, 4e10}},
                     .links = {{0, 1, false, 1e-5, 2e10}},
                     .all_reduce = AllReduceRates{1024, 1e-3, 1e6}},
          .rows = std::move(rows)};
}

Throughput first_throughput(const Results& results) {
  return results.throughput(results.rows[0]).value_or(Throughput{});
}

std::string edited(std::string text, const std::string& from, const std::string& to) {
  return text.replace(text.find(from), from.size(), to);
}

TEST(Flops, Gpt2MatchesACountByHand) {
  // Weights in products: 12 x 12 x 768^2 = 84,934,656 in the blocks, and 50,257 x 768 = 38,597,376
  // in the head. Six times their sum is 741,192,192. Attention: 6 x 12 x 768 x 1024 = 56,623,104.
  const Model model(gpt2_124m().model, {.samples = 32, .seq = 1024});
  EXPECT_DOUBLE_EQ(model.flops_per_token(), 797'815'296);
}

TEST(Workloads, Gpt2HasItsPublishedSizes) {
  const auto parameters = [](const char* name) {
    const Case& workload = *std::ranges::find(named_workloads(), name, &Case::workload);
    return Model(workload.model, {.seq = workload.seq}).parameter_count();
  };
  EXPECT_EQ(parameters("gpt2-124m"), 124'439'808);
  EXPECT_EQ(parameters("gpt2-1558m"), 1'557'611'200);
}

TEST(Peaks, AreDenseAndTellTheH100sApart) {
  EXPECT_EQ(dense_peak_flops("NVIDIA H100 80GB HBM3", DType::bf16), 989.4e12);
  EXPECT_EQ(dense_peak_flops("NVIDIA H100 NVL", DType::bf16), 835e12);
  EXPECT_EQ(dense_peak_flops("NVIDIA H100 PCIe", DType::bf16), 756e12);
  EXPECT_EQ(dense_peak_flops("NVIDIA A100-SXM4-80GB", DType::bf16), 312e12);
}

TEST(Peaks, AreNeverGuessed) {
  for (const char* name : {"NVIDIA H100 80GB HBM3 MIG 1g.10gb", "NVIDIA H200 NVL", "NVIDIA H20",
                           "NVIDIA H100 PCIe and NVIDIA H100 NVL", "Emulated GPU", ""}) {
    EXPECT_FALSE(dense_peak_flops(name, DType::bf16)) << name;
  }
  EXPECT_FALSE(dense_peak_flops("NVIDIA H100 80GB HBM3", DType::fp32));
}

TEST(Throughput, FollowFromTheMedianStep) {
  const Throughput figures = first_throughput(results_of({row_of("1f1b", {0.3, 0.2, 0.25})}));
  EXPECT_DOUBLE_EQ(figures.median_seconds, 0.25);
  EXPECT_NEAR(figures.spread.value_or(0), (0.29 - 0.21) / 0.25, 1e-12);
  EXPECT_DOUBLE_EQ(figures.tokens_per_second, 800'000);
  EXPECT_DOUBLE_EQ(figures.tokens_per_second_per_device, 400'000);
  EXPECT_DOUBLE_EQ(figures.mfu.value_or(0), 0.32);
  EXPECT_DOUBLE_EQ(figures.product_share.value_or(0), 0.5);
}

TEST(Throughput, AreLeftOutWhereNothingSupportsThem) {
  Results results = results_of({row_of("1f1b", {0.25})});
  results.environment.peak_flops.reset();
  results.probes = {};
  const Throughput figures = first_throughput(results);
  EXPECT_FALSE(figures.spread);
  EXPECT_FALSE(figures.mfu);
  EXPECT_FALSE(figures.product_share);
  EXPECT_THAT(describe_results(results), HasSubstr("no dense bf16 peak is known"));
}

TEST(Report, GivesTheFormulaThePeakTheReasonAndTheSlowRank) {
  EXPECT_THAT(describe_results(results_of({row_of("1f1b", {0.25}), row_of("gpipe", {})})),
              AllOf(HasSubstr("6 N + 6 L C T"), HasSubstr("1000.0 TFLOP/s"),
                    ContainsRegex("1f1b +2 +8 x 25 +800k +400k +250 ms +- +32.0% +50.0% +11.0% "
                                  "+7.0% +40.0 GiB +[0-9.]+\n"),
                    ContainsRegex("gpipe +2 +8 x 25 +not run: it needs more memory\n"),
                    HasSubstr("Rank 1 is slow"), Not(HasSubstr("Rank 0 is slow"))));
}

TEST(Report, EveryOutputSaysWhenTheGpuIsEmulated) {
  const Results real = results_of({row_of("1f1b", {0.25})});
  Results results = real;
  for (const bool emulated : {false, true}) {
    results.environment.emulated = emulated;
    for (const std::string& text :
         {describe_results(results), describe_progress(results, 1), json_of(results),
          svg_of(results), describe_diff(diff_of(real, results)),
          json_of(diff_of(results, real))}) {
      EXPECT_EQ(text.find("times mean nothing") != std::string::npos, emulated) << text;
    }
  }
}

TEST(Plot, DrawsBarsUntilASweepMakesCurves) {
  Results results = results_of({row_of("a<b.csv", {0.25}), row_of("gpipe", {})});
  EXPECT_THAT(svg_of(results), AllOf(HasSubstr("a&lt;b.csv, 2 ranks, 8 microbatches"),
                                     HasSubstr("400k, MFU 32.0%"), HasSubstr("not run")));
  for (const int microbatches : {4, 16}) {
    results.rows.push_back(results.rows[0]);
    results.rows.back().what.microbatches = microbatches;
  }
  EXPECT_THAT(svg_of(results),
              AllOf(HasSubstr(">a&lt;b.csv, 2 ranks<"), HasSubstr(">microbatches<")));
}

TEST(ResultFile, ReadsBackExactly) {
  Results results = results_of({row_of("1f1b", {0.1, 1.0 / 3}), row_of("gpipe", {})});
  results.rows[1].what.chunks = 4;
  const std::string text = json_of(results);
  const Results back = parse_results(text, "a.json");
  EXPECT_EQ(json_of(back), text);
  EXPECT_EQ(describe_results(back), describe_results(results));
  ASSERT_EQ(back.rows.size(), 2);
  EXPECT_EQ(back.rows[0].what, results.rows[0].what);
  EXPECT_EQ(back.rows[1].what, results.rows[1].what);
  EXPECT_EQ(first_throughput(back).median_seconds, first_throughput(results).median_seconds);
}

TEST(ResultFile, ARefusalNamesTheFileAndTheField) {
  const std::string text = json_of(results_of({row_of("1f1b", {0.25})}));
  const auto reading = [&](const std::string& from, const std::string& to) {
    return [changed = edited(text, from, to)] { parse_results(changed, "a.json"); };
  };
  EXPECT_THAT(reading("\"cases\": [", "\"cases\": "), refuses("a.json", "JSON"));
  EXPECT_THAT(reading("stagecraft-bench", "other"), refuses("a.json", "not a result file"));
  EXPECT_THAT(reading("_version\": 1", "_version\": 2"), refuses("format 2", "reads format 1"));
  EXPECT_THAT(reading("\"seq\"", "\"length\""), refuses("cases[0].seq is missing"));
  EXPECT_THAT(reading("\"seq\": 1000", "\"seq\": 1.5"), refuses("1.5", "a whole number"));
  EXPECT_THAT(reading("\"seq\": 1000", "\"seq\": 1e30"), refuses("cases[0].seq", "a whole number"));
  EXPECT_THAT(reading("\"seq\": 1000", "\"seq\": \"1000\""),
              refuses("cases[0].seq", "a whole number"));
  EXPECT_THAT(reading("  0.25\n", "  0\n"), refuses("measured.step_seconds[0] is 0", "above 0"));
  EXPECT_THAT(reading("  0.25\n", ""), refuses("measured.step_seconds", "one number or more"));
  EXPECT_THAT(reading("\"family\"", "\"kin\""), refuses("cases[0].model.family is missing"));
  EXPECT_NO_THROW(reading("\"seq\"", "\"added_later\": [], \"seq\"")());
}

TEST(Compare, JudgesEachRatioByTheLargerSpread) {
  const Diff diff = diff_of(
      results_of({row_of("a", {1, 1}), row_of("b", {1, 1}), row_of("c", {1, 1}), row_of("d", {1})}),
      results_of({row_of("d", {2, 2}), row_of("c", {0.7, 1.1}), row_of("b", {1.25, 1.25}),
                  row_of("a", {0.5, 0.5})}));
  std::vector<std::pair<double, std::string>> found;
  found.reserve(diff.matches.size());
  for (const auto& match : diff.matches) found.emplace_back(match.ratio(), match.change());
  using ::testing::DoubleEq;
  using ::testing::Pair;
  EXPECT_THAT(found,
              ::testing::ElementsAre(Pair(DoubleEq(2), "faster"), Pair(DoubleEq(0.8), "slower"),
                                     Pair(DoubleEq(1 / 0.9), "within the spread"),
                                     Pair(DoubleEq(0.5), "too few steps to tell")));
  EXPECT_TRUE(diff.unmatched.empty());
  EXPECT_TRUE(diff.environment.empty());
}

TEST(Compare, ListsWhatHasNoMatchAndWhatDiffers) {
  const Results before = results_of({row_of("a", {1}), row_of("b", {1}), row_of("c", {1})});
  Results after = results_of({row_of("b", {}), row_of("c", {1}), row_of("d", {1})});
  after.rows[1].what.model.hidden = 1024;
  after.environment.libraries = {"NCCL 9"};
  const Diff diff = diff_of(before, after);
  EXPECT_TRUE(diff.matches.empty());
  EXPECT_EQ(diff.environment.size(), 1);
  EXPECT_THAT(describe_diff(diff),
              AllOf(ContainsRegex(" a [ 0-9x]+only before\n"),
                    ContainsRegex(" b [ 0-9x]+did not run after: it needs more memory\n"),
                    ContainsRegex(" c [ 0-9x]+only after: .* another shape\n"),
                    ContainsRegex(" d [ 0-9x]+only after\n"),
                    ContainsRegex("libraries +before +none\n +after +NCCL 9\n")));
}

}  // namespace
}  // namespace stagecraft::benchmark
