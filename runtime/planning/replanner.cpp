#include "runtime/planning/replanner.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <stdexcept>

#include "runtime/planning/estimates.h"
#include "scheduler/files/table_file.h"
#include "scheduler/planner/planner.h"

namespace stagecraft {
namespace {

constexpr double kWorthASwitch = 0.995;
constexpr std::int64_t kFirstRoundIterations = 100'000;

// Offloaded optimizer state shares the arena, so a switch of tables would have to move it.
bool offloads_state(const Plan& plan) {
  return std::ranges::any_of(
      plan.programs, [](const Program& program) { return !program.offloaded_states.empty(); });
}

bool fits_pools_of(const Plan& running, const Plan& plan) {
  return !offloads_state(plan) &&
         std::ranges::equal(
             running.programs, plan.programs, [](const Program& pools, const Program& program) {
               return program.arena_bytes <= pools.arena_bytes &&
                      std::ranges::equal(program.tier_bytes, pools.tier_bytes, std::less_equal{});
             });
}

}  // namespace

Replanner::Replanner(ProcessGroup& group, const RunPlan& plan, double seconds,
                     ReplannerOptions options)
    : group_(group), options_(options) {
  if (group.rank() != 0 || offloads_state(plan.layout.plan)) return;
  thread_ = std::jthread(&Replanner::search, this, std::cref(plan), planner::now() + seconds);
}

Table Replanner::take() {
  std::string text;
  if (group_.rank() == 0) {
    const std::lock_guard lock(mutex_);
    text = format_table(table_);
    has_table_ = false;
  }
  return parse_table(group_.broadcast(text, 0));
}

// Each round is twice as long as the one before, and starts from its table. If a round's table
// outgrows the running plan's pools, the next round gets lower memory limits.
void Replanner::search(const RunPlan& plan, double deadline) {
  pthread_setname_np(pthread_self(), "planner");
  const sched_param no_priority{};
  if (options_.idle_priority) pthread_setschedparam(pthread_self(), SCHED_IDLE, &no_priority);

  const Layout& first = plan.layout;
  const Plan& running = first.plan;
  planner::Problem problem = problem_of(first, has_offloads(first.table));
  std::vector<std::int64_t> arenas(running.programs.size());
  std::ranges::transform(running.programs, arenas.begin(), &Program::arena_bytes);
  problem.limits = planner_limits(first, problem.costs, arenas);
  planner::Options options{.budget = {kFirstRoundIterations, deadline, &stop_},
                           .solver = planner::Solver::Search};
  double best_seconds = predicted_seconds(first, plan.timings);

  for (int round = 0; round < options_.max_rounds && !options.budget.is_interrupted();
       ++round, ++options.seed) {
    planner::Result result;
    try {
      result = planner::plan(problem, options);
    } catch (const std::invalid_argument&) {
      return;  // too little memory, or too large a table
    }
    const Layout candidate = plan.layout_with(result.table);
    if (!fits_pools_of(running, candidate.plan)) {
      const std::vector<double> before = problem.limits;
      std::ranges::transform(before, planner_limits(candidate, problem.costs, arenas),
                             problem.limits.begin(),
                             [](double old, double next) { return std::min(old, next); });
      if (problem.limits == before) return;
      continue;
    }
    if (const double seconds = predicted_seconds(candidate, plan.timings);
        seconds <= kWorthASwitch * best_seconds) {
      best_seconds = seconds;
      const std::lock_guard lock(mutex_);
      table_ = result.table;
      has_table_ = true;
    }
    if (result.is_optimal) return;
    options.starts = {{"the round before", std::move(result.table)}};
    options.budget.iterations *= 2;
  }
}

}  // namespace stagecraft
