#include "scheduler/planner/checker.h"

#include <gmock/gmock.h>

#include <functional>
#include <stdexcept>

#include "scheduler/evaluate.h"
#include "scheduler/files/table_file.h"

namespace stagecraft::planner {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

struct Case {
  Problem problem = {{0, 1}, 2, {{{.offload = 1}}, 1}, {2, 2}};
  Timeline timeline;
  double value = 0;

  explicit Case(const char* first_row = "0F0,0OFFLOAD0,0F1,0RELOAD0,0I0,0W0,0B1") {
    const Table table =
        parse_table(std::string(first_row) + "\n1F0,1OFFLOAD0,1RELOAD0,1I0,1F1,1W0,1B1");
    value = evaluate(table, problem.costs, &timeline).makespan;
  }
  void check() const { check_plan(problem, timeline, value); }
};

void shift(TimedOp& timed, double by) { timed = {timed.op, timed.start + by, timed.end + by}; }

TEST(Checker, FindsEachKindOfFault) {
  EXPECT_NO_THROW(Case().check());
  const std::vector<std::pair<std::function<void(Case&)>, std::string>> faults = {
      {[](Case& c) { c.value -= 1; }, "the objective is"},
      {[](Case& c) { c.problem.objective = Objective::Span, c.value += 1; }, "the objective is"},
      {[](Case& c) { c.problem.limits[1] = 1.5; }, "rank 1 holds 2"},
      {[](Case& c) {
         c.problem.rank_of = {1, 0};
       },
       "wrong rank"},
      {[](Case& c) { c.problem.costs.latency = 2; }, "starts too early"},
      {[](Case& c) { c.problem.costs.stages[0].w = 2; }, "wrong time"},
      {[](Case& c) { c.problem.costs.stages[0].offload.reset(); }, "no offload time"},
      {[](Case& c) {
         shift(c.timeline.ranks[0].channel[1], 1), c.problem.costs.ranks_per_channel = 2;
       },
       "channel busy"},
      {[](Case& c) { shift(c.timeline.ranks[0].ops.back(), 1); }, "waits for nothing"},
      {[](Case& c) { shift(c.timeline.ranks[0].channel[0], -0.5); }, "moved too early"},
      {[](Case& c) { shift(c.timeline.ranks[1].channel[1], 0.5); }, "1B0 starts too early"},
      {[](Case& c) { c.timeline.ranks[0].channel.pop_back(); }, "missing"},
      {[](Case& c) { c.timeline.ranks[1].ops.pop_back(); }, "missing"},
      {[](Case& c) { c.timeline.ranks[1].ops[2].op.microbatch = 0; }, "repeats work"}};
  for (const auto& [damage, message] : faults) {
    Case damaged;
    damage(damaged);
    EXPECT_THAT([&] { damaged.check(); }, ThrowsMessage<std::logic_error>(HasSubstr(message)));
  }
  EXPECT_THAT([] { Case("0F0,0F1,0I0,0B1,0W0").check(); },
              ThrowsMessage<std::logic_error>(HasSubstr("out of microbatch order")));
}

}  // namespace
}  // namespace stagecraft::planner
