#include "launch/commands/plan/frontier.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <utility>

#include "launch/standard_output.h"
#include "launch/table_output.h"
#include "launch/text_table.h"
#include "scheduler/pictures/plot.h"
#include "scheduler/schedules.h"

namespace stagecraft::plan {
namespace {

using Json = nlohmann::ordered_json;

constexpr double kNoFit = std::numeric_limits<double>::quiet_NaN();

std::vector<double> usual_limits(const Subject& subject) {
  const ScheduleRequest request = {subject.ranks(), subject.microbatches(), 1,
                                   subject.stages_for("1f1b", 1).costs};
  const double whole =
      std::ranges::max(evaluate(make_schedule("1f1b", request), request.costs).peak_memory);
  std::vector<double> limits = {0.25, 0.375, 0.5, 0.75, 1, 1.5, 2};
  for (double& limit : limits) limit *= whole;
  return limits;
}

Plot::Series named_series(const Subject& subject, const std::string& name,
                          const std::vector<double>& limits) {
  Plot::Series series = {name, limits, std::vector(limits.size(), kNoFit), /*dashed=*/true};
  const std::optional<int> chunks =
      subject.flags().placement == "linear" ? 1 : subject.flags().chunks;
  ScheduleRequest request = {subject.ranks(), subject.microbatches(),
                             leaves_chunks_open(name) ? chunks : std::nullopt};
  try {
    request.costs = subject.stages_for(name, request.chunks).costs;
    // From the largest limit down, until the schedule is refused.
    for (std::size_t index = limits.size(); index-- > 0;) {
      request.memory_limit = limits[index];
      const Evaluation result = evaluate(make_schedule(name, request), request.costs);
      series.y[index] = subject.flags().objective == "span" ? result.span : result.makespan;
    }
  } catch (const std::invalid_argument&) {  // NOLINT(bugprone-empty-catch): the rest do not fit
  }
  return series;
}

std::string text_of(double value) { return std::isnan(value) ? "-" : fmt::format("{:.7g}", value); }

class Frontier {
 public:
  Frontier(const Subject& subject, std::vector<double> limits)
      : subject_(subject),
        limits_(std::move(limits)),
        candidates_(subject.candidates(true)),
        planned_{"planner", limits_, std::vector(limits_.size(), kNoFit)},
        bound_{"lower bound", limits_, planned_.y, /*dashed=*/true} {
    for (const std::string& name : schedule_names()) {
      Plot::Series series = named_series(subject, name, limits_);
      if (!std::isnan(series.y.back())) named_.push_back(std::move(series));
    }
  }

  // Each plan starts the next, whose limit is higher.
  void plan_all(const Effort& effort) {
    std::vector<std::pair<std::string, Table>> starts;
    for (std::size_t index = 0; index < limits_.size(); ++index) {
      for (Candidate& candidate : candidates_) {
        std::ranges::fill(candidate.problem.limits, limits_[index]);
        candidate.stages.fixed_memory.clear();
      }
      Json point = {
          {"memory_limit", limits_[index]}, {"schedules", Json::object()}, {"plan", nullptr}};
      std::vector<std::string> row = named_cells(index, point["schedules"]);
      try {
        const auto [chosen, result] = effort.plan(candidates_, starts, planner::now());
        starts.emplace_back("plan for less memory", result.table);
        planned_.y[index] = result.value;
        bound_.y[index] = result.lower_bound;
        const std::string placement(name_of(candidates_[chosen].placement));
        point["plan"] = {{"value", result.value}, {"placement", placement}};
        point["plan"].update(json_of(result));
        row.insert(row.end(), {text_of(result.value), placement, text_of(result.starts[0].second),
                               text_of(result.search.gain), text_of(result.milp.gain),
                               text_of(result.lower_bound)});
      } catch (const planner::TooLittleMemory&) {
        if (index + 1 == limits_.size()) throw;
        row.resize(rows_[0].size(), "-");
      }
      points_.push_back(std::move(point));
      rows_.push_back(std::move(row));
    }
  }

  void print(bool json) const {
    if (!json) return print_out("{}\n", text_table(rows_, 0));
    print_out("{}\n", json_text({{"objective", subject_.flags().objective}, {"points", points_}}));
  }

  std::string svg() const {
    Plot::Panel panel = {
        .x = {subject_.has_model() ? "activation bytes on a rank" : "memory limit"},
        .y = {subject_.flags().objective},
        .series = {planned_, bound_}};
    panel.series.insert(panel.series.end(), named_.begin(), named_.end());
    // The tightest limits take many times as long, and would flatten the rest.
    Plot::Panel near = panel;
    const double most = 1.4 * planned_.y.back();
    near.title = "within 40% of the fastest";
    panel.title = "all";
    for (Plot::Series& series : near.series) {
      std::ranges::replace_if(
          series.y, [&](double time) { return time > most; }, kNoFit);
    }
    return plot_svg({fmt::format("Step time against memory limit: {} ranks, {} microbatches",
                                 subject_.ranks(), subject_.microbatches()),
                     {panel, near}});
  }

 private:
  std::vector<std::string> named_cells(std::size_t index, Json& json) const {
    const Plot::Series* best = nullptr;
    double pipeoffload = kNoFit;
    for (const Plot::Series& series : named_) {
      const double time = series.y[index];
      if (std::isnan(time)) continue;
      json[series.name] = time;
      if (series.name == "pipeoffload") pipeoffload = time;
      if (best == nullptr || time < best->y[index]) best = &series;
    }
    return {text_of(limits_[index]), best == nullptr ? "-" : best->name,
            text_of(best == nullptr ? kNoFit : best->y[index]), text_of(pipeoffload)};
  }

  const Subject& subject_;
  std::vector<double> limits_;  // ascending
  std::vector<Candidate> candidates_;
  std::vector<Plot::Series> named_;
  Plot::Series planned_;
  Plot::Series bound_;
  Json points_;
  TableOutput::Rows rows_ = {{"limit", "best named", "its time", "pipeoffload", "plan", "placement",
                              "start", "less search", "less MILP", "bound"}};
};

}  // namespace

std::string trace_frontier(const Subject& subject, const Effort& effort, std::vector<double> limits,
                           bool json) {
  if (limits.empty()) limits = usual_limits(subject);
  std::ranges::sort(limits);
  Frontier frontier(subject, std::move(limits));
  frontier.plan_all(effort);
  frontier.print(json);
  return frontier.svg();
}

}  // namespace stagecraft::plan
