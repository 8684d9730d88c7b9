#include <fmt/core.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <random>

#include "scheduler/evaluate.h"
#include "scheduler/files/table_file.h"
#include "scheduler/generators/generators.h"
#include "scheduler/pictures/timeline_pictures.h"
#include "scheduler/schedules.h"
#include "tests/scheduler/random_table.h"
#include "tests/scheduler/support.h"

namespace stagecraft {
namespace {

using test::refusal;
using testing::ElementsAre;
using testing::HasSubstr;

Costs offloading_in(double time) { return {{{.offload = time}}}; }
double peak(const Evaluation& result) { return std::ranges::max(result.peak_memory); }

std::vector<double> starts(const std::vector<TimedOp>& ops) {
  std::vector<double> times(ops.size());
  std::ranges::transform(ops, times.begin(), &TimedOp::start);
  return times;
}

TEST(Offload, RunsBesideComputeAndOnlyABackwardWaits) {
  const Table table = parse_table("0F0,0OFFLOAD0,0F1,0OFFLOAD1,0F2,0RELOAD0,0B0,0RELOAD1,0B1,0B2");
  Timeline timeline;
  EXPECT_EQ(peak(evaluate(table, offloading_in(1.5), &timeline)), 3);
  EXPECT_THAT(starts(timeline.ranks[0].channel), ElementsAre(1, 2.5, 4, 7.5));
  EXPECT_THAT(starts(timeline.ranks[0].ops), ElementsAre(0, 1, 2, 5.5, 9, 11));
  // An offload that ends just as a forward starts has made room for it.
  EXPECT_EQ(peak(evaluate(table, offloading_in(1))), 2);
}

TEST(Offload, ASharedChannelServesTheLongestWaiting) {
  const Table table = parse_table(
      "0F0,0OFFLOAD0,0F1,0OFFLOAD1,0RELOAD0,0B0,0RELOAD1,0B1\n1F0,1OFFLOAD0,1F1,1RELOAD0,1B0,1B1");
  Costs costs = offloading_in(2);
  costs.ranks_per_channel = 2;
  Timeline timeline;
  evaluate(table, costs, &timeline);
  EXPECT_THAT(starts(timeline.ranks[0].channel), ElementsAre(1, 5, 9, 13));
  EXPECT_THAT(starts(timeline.ranks[1].channel), ElementsAre(3, 7));
}

TEST(Offload, CellsMustStandInOrder) {
  const auto message = [](const char* text) { return refusal([&] { parse_table(text); }); };
  EXPECT_THAT(message("0OFFLOAD0,0F0,0RELOAD0,0B0"), HasSubstr("before its forward pass"));
  EXPECT_THAT(message("0F0,0OFFLOAD0,0B0"), HasSubstr("lacks its reload"));
  EXPECT_THAT(message("0F0,0RELOAD0,0B0"), HasSubstr("lacks its offload"));
  EXPECT_THAT(message("0F0,0RELOAD0,0OFFLOAD0,0B0"), HasSubstr("before its offload"));
  EXPECT_THAT(message("0F0,0OFFLOAD0,0B0,0RELOAD0"), HasSubstr("before its reload"));
  EXPECT_THAT(message("0F0,0I0,0OFFLOAD0,0RELOAD0,0W0"), HasSubstr("after its backward pass"));
  EXPECT_THAT(message("0F0,0OFFLOAD0,0RELOAD0,0OFFLOAD0,0B0"), HasSubstr("repeats"));
  EXPECT_THAT(message("0F0,0B0\n1F0,0OFFLOAD0,0RELOAD0,1B0"), HasSubstr("in one row"));
}

TEST(Offload, SurvivesEveryFileFormat) {
  for (int seed = 0; seed < 100; ++seed) {
    const Table table = with_random_offloads(random_table(seed, 1 + seed % 4, 6, 5, true), seed);
    for (const TableFormat format :
         {TableFormat::Compute, TableFormat::ComputeComms, TableFormat::Papers}) {
      ASSERT_EQ(parse_table(format_table(table, format)), table) << seed;
    }
  }
}

TEST(Offload, HasALaneInThePictures) {
  Timeline timeline;
  evaluate(parse_table("0F0,0OFFLOAD0,0F1,0RELOAD0,0B0,0B1"), offloading_in(1), &timeline);
  EXPECT_THAT(timeline_text(timeline, {}), HasSubstr("   i/o ....O0--R0--...."));
  EXPECT_THAT(timeline_svg(timeline, {}), HasSubstr("0RELOAD0: 2 to 3"));
}

TEST(PipeOffload, HasThePapersBubbleAndMemoryWithoutOffload) {
  for (const int v : {1, 2, 4}) {
    const Costs costs = {{{.f = 7, .b = 8, .w = 5}}};
    const Evaluation gis = evaluate(make_schedule("pipeoffload", {8, 32, v, costs}), costs);
    EXPECT_EQ(gis.makespan - gis.work, 7 * (7 + 8));
    EXPECT_EQ(peak(gis), 8 * v);
    const double half = 4 * (v - 1) + 8;
    const Evaluation gis_h = evaluate(make_schedule("pipeoffload", {8, 32, v, costs, half}), costs);
    EXPECT_EQ(peak(gis_h), half);
    EXPECT_LE(gis_h.makespan - gis_h.work, 7 * (7 + 8) + (v - 1) * 4 * (7 + 8 - 5));
  }
}

TEST(PipeOffload, HidesWhatTheChannelCanCarry) {
  for (const int v : {1, 2, 4}) {
    const double plain = evaluate(make_schedule("pipeoffload", {8, 32, v}), {}).makespan;
    for (const double time : {0.0, 0.75, 1.5, 3.0, 1000.0}) {
      SCOPED_TRACE(fmt::format("V={} T={}", v, time));
      const Costs costs = offloading_in(time);
      const Evaluation result = evaluate(make_schedule("pipeoffload", {8, 32, v, costs}), costs);
      EXPECT_EQ(result.makespan, plain);
      EXPECT_EQ(peak(result) < 8 * v, time < 1000);
      EXPECT_TRUE(time > 1 || peak(result) <= 4) << peak(result);
    }
  }
}

TEST(PipeOffload, OffloadsTheFirstChunkFirstAndOnlyAsNeeded) {
  const auto last_offloaded = [](double limit) {
    int last = -1;
    for (const auto& row : make_schedule("pipeoffload", {4, 16, 2, offloading_in(1), limit}).rows) {
      for (const Op& op : row) last = is_compute(op.kind) ? last : std::max(last, op.stage);
    }
    return last;
  };
  EXPECT_EQ(last_offloaded(8), -1);
  EXPECT_EQ(last_offloaded(7), 0);
  EXPECT_GE(last_offloaded(3), 4);
}

TEST(PipeOffload, NeverDeadlocksAtAnyDepth) {
  for (int p = 1; p <= 9; ++p) {
    for (int m = 1; m <= 3 * p + 1; ++m) {
      for (int depth = 1; depth <= p; ++depth) {
        for (int group = (depth + 1) / 2; group <= depth; ++group) {
          for (const int v : {1, 2, 3}) {
            const Table table =
                generators::generalised_interleaving({p, m, v, p * v}, group, depth);
            ASSERT_EQ(refusal([&] { validate(table); }), "")
                << fmt::format("P={} M={} V={} group {} depth {}", p, m, v, group, depth);
          }
        }
      }
    }
  }
}

TEST(PipeOffload, KeepsAnyLimitOrNamesOneThatItCan) {
  std::mt19937 engine(3);
  const auto draw = [&] { return std::array{0.0, 0.1, 0.7, 1.0, 1.3, 6.0}.at(engine() % 6); };
  for (int trial = 0; trial < 400; ++trial) {
    SCOPED_TRACE(trial);
    const int chunks = 1 + trial % 3;
    ScheduleRequest request = {1 + trial % 5, 1 + trial % 11, chunks, {{}, draw(), 1 + trial % 2}};
    for (int stage = 0; stage < request.ranks * chunks; ++stage) {
      request.costs.stages.push_back({draw(), draw(), draw(), draw(), draw(), draw()});
    }
    request.memory_limit = 2 * draw() + draw();
    const std::string message = refusal([&] { make_schedule("pipeoffload", request); });
    if (!message.empty()) {
      const std::string lead = "cannot run in less than ";
      ASSERT_THAT(message, HasSubstr(lead));
      request.memory_limit = std::stod(message.substr(message.find(lead) + lead.size()));
    }
    EXPECT_LE(peak(evaluate(make_schedule("pipeoffload", request), request.costs)),
              request.memory_limit.value_or(0) + 1e-9);
  }
}

}  // namespace
}  // namespace stagecraft
