#include "scheduler/pictures/plot.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "launch/commands/compare/output.h"

namespace stagecraft::compare {
namespace {

struct Metric {
  std::string_view name;
  const char* label;
  double (*of)(const Comparison&, const Entry&, const Figures&);
};

constexpr auto kMetrics = std::to_array<Metric>({
    {"throughput", "tokens/s",
     [](auto& comparison, auto& entry, auto& figures) {
       return comparison.tokens_per_second(entry, figures);
     }},
    {"step", "step, s", [](auto&, auto&, auto& figures) { return figures.step; }},
    {"bubble-makespan", "bubble by makespan, %",
     [](auto&, auto&, auto& figures) {
       return 100 * figures.bubble(figures.makespan.value_or(0));
     }},
    {"bubble-span", "bubble by span, %",
     [](auto&, auto&, auto& figures) { return 100 * figures.bubble(figures.span); }},
    {"activations", "peak activations, GiB",
     [](auto&, auto&, auto& figures) { return std::ldexp(figures.peak_activations(), -30); }},
});

struct Dimension {
  const char* name;
  double (*of)(const Setting&);
};

// The first of these that is swept goes along the x axis.
constexpr auto kDimensions = std::to_array<Dimension>({
    {"microbatches", [](const Setting& setting) -> double { return setting.microbatches; }},
    {"ranks", [](const Setting& setting) -> double { return setting.ranks; }},
    {"network speed", [](const Setting& setting) { return setting.network_speed; }},
    {"compute speed", [](const Setting& setting) { return setting.compute_speed; }},
});
constexpr const Dimension& kRanks = kDimensions[1];

std::set<double> values_of(const Dimension& dimension, const std::vector<Entry>& entries) {
  std::set<double> values;
  for (const Entry& entry : entries) values.insert(dimension.of(entry.setting));
  return values;
}

// The dimension along the x axis, and then those that tell the panels apart. Microbatches that only
// follow the ranks do not count as swept.
std::vector<const Dimension*> swept_dimensions(const std::vector<Entry>& entries) {
  const auto is_swept = [&](const Dimension& dimension) {
    return std::ranges::any_of(entries, [&](const Entry& entry) {
      const Setting& first = entries.front().setting;
      return dimension.of(entry.setting) != dimension.of(first) &&
             (&dimension == &kRanks || entry.setting.ranks == first.ranks);
    });
  };
  std::vector<const Dimension*> swept;
  for (const Dimension& dimension : kDimensions) {
    if (is_swept(dimension)) swept.push_back(&dimension);
  }
  return swept.empty() ? std::vector{kDimensions.data()} : swept;
}

// The element with that name, which is added if there is none.
template <typename T>
T& named(std::vector<T>& list, std::string T::*member, const std::string& name, const T& blank) {
  const auto found = std::ranges::find(list, name, member);
  if (found != list.end()) return *found;
  list.emplace_back(blank).*member = name;
  return list.back();
}

}  // namespace

std::vector<std::string> metric_names() {
  std::vector<std::string> names;
  names.reserve(kMetrics.size());
  for (const Metric& metric : kMetrics) names.emplace_back(metric.name);
  return names;
}

std::string comparison_svg(const Comparison& comparison, const std::string& metric_name) {
  const Metric& metric = *std::ranges::find(kMetrics, metric_name, &Metric::name);
  std::vector<Entry> entries = comparison.entries;
  const std::vector<const Dimension*> swept = swept_dimensions(entries);
  const Dimension& along = *swept.front();
  std::ranges::stable_sort(entries, {},
                           [&](const Entry& entry) { return along.of(entry.setting); });
  const std::set<double> ticks = values_of(along, entries);
  const Plot::Panel blank{
      .x = {.label = along.name, .logarithmic = true, .ticks = {ticks.begin(), ticks.end()}},
      .y = {.label =
                fmt::format("{} ({})", metric.label,
                            comparison.device.empty() ? "simulated" : "simulated or measured")}};

  Plot plot{.title = fmt::format("{}, simulated from {}", comparison.model, comparison.costs)};
  for (const Entry& entry : entries) {
    std::vector<std::string> title;
    for (const Dimension* other : std::span(swept).subspan(1)) {
      title.push_back(fmt::format("{} {}", other->name, other->of(entry.setting)));
    }
    Plot::Panel& panel =
        named(plot.panels, &Plot::Panel::title, fmt::format("{}", fmt::join(title, ", ")), blank);
    for (const Level level : {kSimulated, kMeasured}) {
      const std::optional<Figures>& figures = entry.levels[level];
      if (level == kMeasured && comparison.device.empty()) continue;
      const std::string name = comparison.device.empty()
                                   ? entry.label
                                   : fmt::format("{}, {}", entry.label, kLevelNames[level]);
      Plot::Series& series =
          named(panel.series, &Plot::Series::name, name, {.dashed = level == kMeasured});
      series.x.push_back(along.of(entry.setting));
      series.y.push_back(figures ? metric.of(comparison, entry, *figures) : std::nan(""));
    }
  }
  return plot_svg(plot);
}

}  // namespace stagecraft::compare
