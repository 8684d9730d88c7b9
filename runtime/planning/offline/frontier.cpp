#include "runtime/planning/offline/frontier.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "runtime/lists.h"
#include "scheduler/evaluate.h"
#include "scheduler/schedules.h"

namespace stagecraft::offline {
namespace {

constexpr double kNoFit = std::numeric_limits<double>::quiet_NaN();

std::vector<double> usual_limits(const ProblemBuilder& builder) {
  const ScheduleRequest request = {builder.ranks(), builder.microbatches(), 1,
                                   builder.stages_for("1f1b", 1).costs};
  const double whole =
      std::ranges::max(evaluate(make_schedule("1f1b", request), request.costs).peak_memory);
  std::vector<double> limits = {0.25, 0.375, 0.5, 0.75, 1, 1.5, 2};
  for (double& limit : limits) limit *= whole;
  return limits;
}

// Goes from the highest limit down, until the generator refuses one.
void add_schedule(const ProblemBuilder& builder, const std::string& name, Frontier& frontier) {
  const PlanRequest& asked = builder.request();
  ScheduleRequest request = {builder.ranks(), builder.microbatches()};
  if (leaves_chunks_open(name)) request.chunks = asked.placement == "linear" ? 1 : asked.chunks;
  try {
    request.costs = builder.stages_for(name, request.chunks).costs;
    for (std::size_t index = frontier.size(); index-- > 0;) {
      request.memory_limit = frontier[index].limit;
      const Evaluation step = evaluate(make_schedule(name, request), request.costs);
      frontier[index].schedules.emplace_back(name,
                                             asked.objective == "span" ? step.span : step.makespan);
    }
  } catch (const std::invalid_argument&) {  // NOLINT(bugprone-empty-catch): lower limits fail too
  } catch (const AgreedFailure& failure) {  // the model cannot be cut into the schedule's stages
    if (!failure.bad_input()) throw;
  }
}

}  // namespace

double FrontierPoint::time_of(const std::string& schedule) const {
  const auto found = std::ranges::find(schedules, schedule, &std::pair<std::string, double>::first);
  return found == schedules.end() ? kNoFit : found->second;
}

Frontier trace_frontier(const ProblemBuilder& builder, Effort effort, std::vector<double> limits) {
  if (limits.empty()) limits = usual_limits(builder);
  std::ranges::sort(limits);
  Frontier frontier;
  for (const double limit : limits) frontier.push_back({limit});
  std::vector<PlacedProblem> problems = builder.problems(/*may_recut=*/true);
  for (const std::string& name : schedule_names()) add_schedule(builder, name, frontier);
  for (FrontierPoint& point : frontier) {
    for (PlacedProblem& placed : problems) {
      std::ranges::fill(placed.problem.limits, point.limit);
      placed.stages.fixed_memory.clear();  // these limits are on the activations alone
    }
    try {
      point.plan = plan_best(problems, effort, planner::now());
      effort.options.starts.emplace_back("plan for less memory", point.plan->result.table);
    } catch (const planner::TooLittleMemory&) {
      if (&point == &frontier.back()) throw;
    }
  }
  return frontier;
}

nlohmann::ordered_json json_of(const Frontier& frontier, const ProblemBuilder& builder) {
  using Json = nlohmann::ordered_json;
  Json json = {{"objective", builder.request().objective}};
  for (const auto& [limit, schedules, plan] : frontier) {
    Json& point = json["points"].emplace_back(
        Json{{"memory_limit", limit}, {"schedules", Json::object()}, {"plan", nullptr}});
    for (const auto& [name, time] : schedules) point["schedules"][name] = time;
    if (!plan) continue;
    point["plan"] = {{"value", plan->result.value}, {"placement", name_of(plan->placed.placement)}};
    point["plan"].update(json_of(plan->result));
  }
  return json;
}

std::string svg_of(const Frontier& frontier, const ProblemBuilder& builder) {
  const auto panel = [&](const char* title, double slowest) {
    Plot::Panel drawn = {title,
                         {builder.has_model() ? "activation bytes on a rank" : "memory limit"},
                         {builder.request().objective}};
    for (const FrontierPoint& point : frontier) {
      const auto add = [&](const std::string& name, double time) {
        add_point(drawn, {.name = name, .dashed = name != "planner"}, point.limit,
                  time > slowest ? kNoFit : time);
      };
      add("planner", point.plan ? point.plan->result.value : kNoFit);
      add("lower bound", point.plan ? point.plan->result.lower_bound : kNoFit);
      for (const auto& [name, time] : frontier.back().schedules) add(name, point.time_of(name));
    }
    return drawn;
  };
  // A step under the tightest limits takes many times as long, which flattens the first panel.
  return plot_svg({fmt::format("Step time against memory limit: {} ranks, {} microbatches",
                               builder.ranks(), builder.microbatches()),
                   {panel("all", planner::kInfinity),
                    panel("within 40% of the fastest", 1.4 * frontier.back().plan->result.value)}});
}

}  // namespace stagecraft::offline
