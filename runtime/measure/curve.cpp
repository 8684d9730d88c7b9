#include "runtime/measure/curve.h"

#include <fmt/core.h>

#include <algorithm>

#include "comm/gather.h"
#include "runtime/lists.h"
#include "runtime/measure/timed_steps.h"
#include "scheduler/timing/statistics.h"

namespace stagecraft::curve {
namespace {

struct Strategy {
  std::string name;
  Recompute recompute = Recompute::none;
  std::vector<Tier> tiers;
};

const std::vector<Strategy> kStrategies = {{"keep"},
                                           {"selective", Recompute::selective},
                                           {"full", Recompute::full},
                                           {"host", Recompute::none, {Tier::host}},
                                           {"ssd", Recompute::none, {Tier::ssd}},
                                           {"selective-host", Recompute::selective, {Tier::host}},
                                           {"selective-ssd", Recompute::selective, {Tier::ssd}}};

// Adds a round of steps to the point's `seconds`, and updates its figures.
void time_round(ProcessGroup& group, const PreparedRun& run, int steps, Point& point,
                std::vector<double>& seconds) {
  for (const double own : time_steps(group, run, {.steps = steps, .warmup_steps = 1}).seconds)
    seconds.push_back(std::ranges::max(gather(group, own)));
  for (const Program& program : run.layout().plan.programs)
    point.activation_bytes = std::max(point.activation_bytes, program.arena_bytes);
  point.step_seconds = median(seconds);
  point.tokens_per_second = static_cast<double>(run.batch_shape().tokens()) / point.step_seconds;
  point.flops_per_second = point.tokens_per_second * run.model().flops_per_token() / group.size();
}

}  // namespace

std::vector<std::string> strategy_names() { return distinct(kStrategies, &Strategy::name); }

std::vector<Point> measure(ProcessGroup& group, const Compute& compute, RunDescription description,
                           const Sweep& sweep) {
  std::vector<int> sizes = sweep.microbatch_sizes;
  if (sizes.empty()) {
    const auto own =
        static_cast<int>(description.model.microbatch_size_on(compute.device->info().kind));
    sizes = {own / 8, own / 4, own / 2, own};
    std::erase(sizes, 0);
  }
  std::vector<Point> points;
  for (const int size : sizes) {
    const std::size_t first = points.size();
    for (const std::string& name : sweep.strategies) points.push_back({name, size});
    std::vector<std::vector<double>> seconds(points.size());
    description.model.microbatch_size = size;
    CostSource costs = Measure::yes;
    for (int round = 0; round < sweep.rounds; ++round) {
      for (std::size_t index = first; index < points.size(); ++index) {
        Point& point = points[index];
        if (!point.failure.empty()) continue;
        const Strategy& strategy = *std::ranges::find(kStrategies, point.strategy, &Strategy::name);
        description.memory.recompute = strategy.recompute;
        description.memory.tiers = strategy.tiers;
        try {
          const PreparedRun run(group, compute, timed_run(description), costs);
          costs = run.timings();  // so that all strategies split the model alike
          time_round(group, run, sweep.steps, point, seconds[index]);
        } catch (const AgreedFailure& failure) {
          point.failure = failure.what();
        }
      }
    }
  }
  if (std::ranges::none_of(points, &std::string::empty, &Point::failure))
    throw AgreedFailure(points[0].failure, /*bad_input=*/true);
  return points;
}

std::string csv_of(const std::vector<Point>& points) {
  std::string text =
      "strategy,microbatch_size,peak_activation_bytes,step_seconds,tokens_per_second,"
      "model_flops_per_second\n";
  for (const auto& [strategy, size, failure, bytes, seconds, tokens, flops] : points) {
    text += fmt::format(
        "{},{},{}\n", strategy, size,
        failure.empty() ? fmt::format("{},{},{},{}", bytes, seconds, tokens, flops) : ",,,");
  }
  return text;
}

std::string svg_of(const std::vector<Point>& points, const std::string& title) {
  constexpr double kMiB = 1 << 20;
  Plot::Panel panel{.title = "a point for each microbatch size",
                    .x = {.label = "peak activations, MiB", .logarithmic = true},
                    .y = {.label = "model GFLOP/s a rank", .from_zero = true}};
  for (const Point& point : points) {
    Plot::Series& series = find_or_add(panel.series, &Plot::Series::name, {point.strategy});
    if (point.failure.empty())
      series.points.push_back({point.activation_bytes / kMiB, point.flops_per_second / 1e9});
  }
  return plot_svg({.title = title, .panels = {panel}});
}

}  // namespace stagecraft::curve
