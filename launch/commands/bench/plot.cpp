#include "launch/commands/bench/plot.h"

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <set>

#include "runtime/units.h"
#include "scheduler/pictures/plot.h"
#include "scheduler/pictures/svg.h"

namespace stagecraft::throughput {
namespace {

constexpr std::size_t kFewestOnCurve = 3;

// In the order of their first rows.
std::vector<std::string> distinct(const Results& results, const auto& name_of_case) {
  std::vector<std::string> names;
  for (const Row& row : results.rows) {
    const std::string name = std::invoke(name_of_case, row.what);
    if (std::ranges::count(names, name) == 0) names.push_back(name);
  }
  return names;
}

std::vector<double> values_of(const Results& results, const std::string& workload,
                              int Case::*axis) {
  std::set<double> values;
  for (const Row& row : results.rows) {
    if (row.what.workload == workload) values.insert(row.what.*axis);
  }
  return {values.begin(), values.end()};
}

std::string title_of(const Environment& environment) {
  if (environment.emulated) return kEmulatedWarning;
  return fmt::format("Training on {}, {}", environment.device_name, environment.dtype);
}

std::string rate_label(const Environment& environment) {
  return environment.device == "cuda" ? "tokens/s per GPU" : "tokens/s per rank";
}

std::string counted(int count, const char* one, const char* many) {
  return fmt::format("{} {}", count, count == 1 ? one : many);
}

// All that tells a workload's cases apart, but for what is on the axis.
std::string label_of(const Case& what, int Case::*axis = nullptr) {
  std::string label = what.layout_name();
  if (axis != &Case::ranks) label += ", " + counted(what.ranks, "rank", "ranks");
  if (axis != &Case::microbatches) {
    label += ", " + counted(what.microbatches, "microbatch", "microbatches");
  }
  return label;
}

void add_point(Plot::Panel& panel, const std::string& name, double x, double y) {
  auto series = std::ranges::find(panel.series, name, &Plot::Series::name);
  if (series == panel.series.end()) series = panel.series.insert(series, {.name = name});
  const auto place = std::ranges::lower_bound(series->x, x) - series->x.begin();
  series->x.insert(series->x.begin() + place, x);
  series->y.insert(series->y.begin() + place, y);
}

std::string curves(const Results& results, int Case::*axis, const char* axis_label) {
  Plot plot{.title = title_of(results.environment), .columns = 2};
  for (const std::string& workload : distinct(results, &Case::workload)) {
    const Plot::Axis x{axis_label, true, false, values_of(results, workload, axis)};
    Plot::Panel rates{workload, x, {.label = rate_label(results.environment), .from_zero = true}};
    Plot::Panel bubbles{workload, x, {.label = "bubble, % of the makespan", .from_zero = true}};
    for (const Row& row : results.rows) {
      const std::optional<Figures> figures = figures_of(results, row);
      if (row.what.workload != workload || !figures || !row.measured) continue;
      const std::string name = label_of(row.what, axis);
      add_point(rates, name, row.what.*axis, figures->tokens_per_second_per_device);
      add_point(bubbles, name, row.what.*axis, 100 * row.measured->makespan_bubble);
    }
    if (!rates.series.empty()) plot.panels.insert(plot.panels.end(), {rates, bubbles});
  }
  return plot_svg(plot);
}

// Each workload's bars are on a scale of their own, which the fastest fills.
std::string bars(const Results& results) {
  constexpr double kMargin = 20;
  constexpr double kLine = 24;
  constexpr double kLongestBar = 360;
  constexpr double kValueWidth = 220;
  constexpr double kLetterWidth = 6.5;
  const std::vector<std::string> workloads = distinct(results, &Case::workload);
  const std::vector<std::string> layouts = distinct(results, &Case::layout_name);
  const auto rate_of = [&](const Row& row) {
    return figures_of(results, row).value_or(Figures{}).tokens_per_second_per_device;
  };
  double left = 0;
  for (const Row& row : results.rows) {
    left = std::max(left, 2 * kMargin + kLetterWidth * label_of(row.what).size());
  }
  Svg svg(left + kLongestBar + kValueWidth,
          2 * kMargin + kLine * (0.5 + 1.5 * workloads.size() + results.rows.size()));
  double y = kMargin + kLine / 2;
  svg.text({kMargin, y}, title_of(results.environment), kHeading);
  for (const std::string& workload : workloads) {
    std::vector<Row> rows = results.rows;
    std::erase_if(rows, [&](const Row& row) { return row.what.workload != workload; });
    const double fastest = rate_of(std::ranges::max(rows, {}, rate_of));
    y += 1.5 * kLine;
    svg.text({kMargin, y}, fmt::format("{}: {}", workload, rate_label(results.environment)),
             "font-weight='bold'");
    for (const Row& row : rows) {
      y += kLine;
      svg.text({left - 8, y}, label_of(row.what), kRightAligned);
      const std::optional<Figures> figures = figures_of(results, row);
      if (!figures || !row.measured) {
        svg.text({left, y}, "not run", "fill='#777'");
        continue;
      }
      const double length = kLongestBar * rate_of(row) / fastest;
      const auto layout = std::ranges::find(layouts, row.what.layout_name()) - layouts.begin();
      svg.rectangle({left, y - 13}, {length, 17},
                    fmt::format("fill='{}'", series_colour(static_cast<int>(layout))));
      svg.text({left + length + 6, y},
               fmt::format("{}{}, bubble {:.1f}%", format_count(rate_of(row)),
                           figures->mfu ? fmt::format(", MFU {:.1f}%", 100 * *figures->mfu) : "",
                           100 * row.measured->makespan_bubble));
    }
  }
  return std::move(svg).finish();
}

}  // namespace

std::string plot_results(const Results& results) {
  const auto swept = [&](int Case::*axis) {
    return std::ranges::any_of(results.rows, [&](const Row& row) {
      return values_of(results, row.what.workload, axis).size() >= kFewestOnCurve;
    });
  };
  if (swept(&Case::microbatches)) return curves(results, &Case::microbatches, "microbatches");
  if (swept(&Case::ranks)) return curves(results, &Case::ranks, "ranks");
  return bars(results);
}

}  // namespace stagecraft::throughput
