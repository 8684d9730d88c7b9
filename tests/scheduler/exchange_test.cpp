#include "scheduler/lowering/exchange.h"

#include <gmock/gmock.h>

#include "scheduler/schedules.h"
#include "scheduler/simulation/simulate.h"
#include "scheduler/timing/summary.h"
#include "tests/scheduler/program_checks.h"

namespace stagecraft {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;

TEST(Mesh, TheLastAxisVariesFastest) {
  const Mesh mesh{.data = 2, .pipeline = 3, .context = 2, .tensor = 2};
  EXPECT_THAT(mesh.group(17, Axis::tensor), ElementsAre(16, 17));
  EXPECT_THAT(mesh.group(17, Axis::context), ElementsAre(17, 19));
  EXPECT_THAT(mesh.group(17, Axis::pipeline), ElementsAre(13, 17, 21));
  EXPECT_THAT(mesh.group(17, Axis::data), ElementsAre(5, 17));
  const std::vector<int> middle = mesh.ranks_at(Axis::pipeline, 1);
  EXPECT_THAT(middle, ElementsAre(4, 5, 6, 7, 16, 17, 18, 19));
  for (int index = 0; index < mesh.pipelines(); ++index)
    EXPECT_EQ(mesh.pipeline_of(middle[index]), index);
}

// One layer, whose F is kernels, a collective of 3 ranks from 30 bytes, and kernels again.
Workload around(Collective collective, std::int64_t result_bytes) {
  return {.layers = {{.tensors = {{30}, {result_bytes}},
                      .segments = {{Pass::F, {}, {0}},
                                   {Pass::F, {0}, {1}, collective, Axis::tensor},
                                   {.pass = Pass::F, .reads = {1}, .weight = 3}},
                      .seconds = {8, 1, 1}}}};
}

Plan plan_of(const Workload& workload) {
  return lower(make_schedule("1f1b", {.microbatches = 1}), {0, 1}, workload, {.tensor = 3},
               Purpose::train);
}

// Rank 1's part, with the input at 0, the output at 100 and the peers' terms at 200.
Exchange middle_ranks(Collective collective, std::int64_t result_bytes) {
  const Plan plan = plan_of(around(collective, result_bytes));
  Instruction instruction =
      *std::ranges::find(plan.programs[0].instructions, collective, &Instruction::collective);
  instruction.operands = {0, 100, 200};
  return exchange_of(plan, 1, instruction);
}

auto at(std::int64_t offset) { return Exchange::Address{Exchange::Space::arena, offset}; }
auto send(int peer, std::int64_t offset, std::int64_t bytes) {
  return FieldsAre(true, peer, at(offset), bytes);
}
auto receive(int peer, std::int64_t offset, std::int64_t bytes) {
  return FieldsAre(false, peer, at(offset), bytes);
}

TEST(Exchange, AnAllGatherPutsEachRanksTensorInItsPlace) {
  EXPECT_THAT(middle_ranks(Collective::all_gather, 90),
              FieldsAre(ElementsAre(send(0, 0, 30), receive(0, 100, 30), send(2, 0, 30),
                                    receive(2, 160, 30)),
                        ElementsAre(at(0)), at(130), 30));
}

TEST(Exchange, AnAllToAllTransposesTheParts) {
  EXPECT_THAT(middle_ranks(Collective::all_to_all, 30),
              FieldsAre(ElementsAre(send(0, 0, 10), receive(0, 100, 10), send(2, 20, 10),
                                    receive(2, 120, 10)),
                        ElementsAre(at(10)), at(110), 10));
}

TEST(Exchange, AReduceScatterSumsInTheOrderOfTheRanks) {
  EXPECT_THAT(middle_ranks(Collective::reduce_scatter, 10),
              FieldsAre(ElementsAre(send(0, 0, 10), receive(0, 200, 10), send(2, 20, 10),
                                    receive(2, 210, 10)),
                        ElementsAre(at(200), at(10), at(210)), at(100), 10));
}

TEST(Exchange, TensorsThatDoNotSuitTheMeshAreRefused) {
  EXPECT_THROW(plan_of(around(Collective::all_gather, 60)), std::logic_error);
  EXPECT_THROW(plan_of(around(Collective::reduce_scatter, 30)), std::logic_error);
}

TEST(Exchange, ACollectiveMayNotWriteWhatItReads) {
  Workload workload = around(Collective::all_to_all, 30);
  workload.layers[0].segments[1].writes = {0};
  EXPECT_THROW(plan_of(workload), std::logic_error);
}

TEST(Exchange, KernelsFollowAWholeChainOfCollectives) {
  const Workload workload{
      .layers = {{.tensors = {{256}, {768}, {768}},
                  .segments = {{Pass::F, {}, {0}},
                               {Pass::F, {0}, {1}, Collective::all_gather, Axis::tensor},
                               {Pass::F, {1}, {2}, Collective::all_to_all, Axis::tensor},
                               {Pass::F, {2}}}}},
      .network = {.within_node = {.latency = 1}}};
  const Plan plan = plan_of(workload);
  check_memory(plan, workload);
  EXPECT_EQ(plan.programs[0].instructions.back().end, 2);
}

TEST(Exchange, ACollectiveInMidPassHoldsTheRestOfThePassUp) {
  const Workload workload = around(Collective::all_gather, 90);
  const Plan plan = plan_of(workload);
  const StepSpans spans =
      simulate(plan, workload, {}, {.within_node = {.latency = 1, .bandwidth = 5}});
  const auto span_of = [&](const char* label) {
    return *std::ranges::find(spans[2], label, [&](const Span& span) {
      return label_of(plan.programs[0].instructions[span.first]);
    });
  };
  // A quarter of F comes first. Each port then carries two messages of 30 bytes.
  EXPECT_EQ(span_of("all-gather 0F0").start, 2);
  EXPECT_EQ(span_of("all-gather 0F0").end, 2 + 1 + 60 / 5);
  EXPECT_EQ(span_of("0F0").end, 15 + 6);
}

}  // namespace
}  // namespace stagecraft
