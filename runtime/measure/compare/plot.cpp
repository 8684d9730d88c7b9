#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "runtime/lists.h"
#include "runtime/measure/compare/entry.h"

namespace stagecraft::compare {
namespace {

struct Metric {
  std::string name;
  const char* label;
  double (*of)(const Entry&, const Figures&);
};

const std::vector<Metric> kMetrics = {
    {"throughput", "tokens/s", [](auto& entry, auto& at) { return entry.tokens_per_second(at); }},
    {"step", "step, s", [](auto&, auto& at) { return at.step; }},
    {"bubble-makespan", "bubble by makespan, %",
     [](auto&, auto& at) { return 100 * at.bubble(*at.makespan); }},
    {"bubble-span", "bubble by span, %", [](auto&, auto& at) { return 100 * at.bubble(at.span); }},
    {"activations", "peak activations, GiB",
     [](auto&, auto& at) { return std::ldexp(at.peak_activations(), -30); }}};

struct Dimension {
  const char* name;
  double (*of)(const Entry&);
};

// The first of these that is swept goes along the x axis, and the others tell the panels apart.
constexpr auto kDimensions = std::to_array<Dimension>({
    {"microbatches", [](const Entry& entry) -> double { return entry.setting.microbatches; }},
    {"ranks", [](const Entry& entry) -> double { return entry.setting.ranks; }},
    {"network speed", [](const Entry& entry) { return entry.setting.network_speed; }},
    {"compute speed", [](const Entry& entry) { return entry.setting.compute_speed; }},
});

}  // namespace

std::vector<std::string> metric_names() { return distinct(kMetrics, &Metric::name); }

std::string svg_of(const Comparison& comparison, const std::string& metric_name) {
  const Metric& metric = *std::ranges::find(kMetrics, metric_name, &Metric::name);
  const bool measured = !comparison.device.empty();
  std::vector<Dimension> swept;
  for (const Dimension& dimension : kDimensions) {
    if (distinct(comparison.entries, dimension.of).size() > 1) swept.push_back(dimension);
  }
  if (swept.empty()) swept = {kDimensions[0]};
  const Dimension along = swept[0];
  const Plot::Axis x = sweep_axis(along.name, distinct(comparison.entries, along.of));
  const Plot::Axis y{fmt::format("{} (simulated{})", metric.label, measured ? " or measured" : "")};

  Plot plot{.title = fmt::format("{}, simulated from {}", comparison.model, comparison.costs)};
  for (const Entry& entry : comparison.entries) {
    std::vector<std::string> title;
    for (const Dimension& other : std::span(swept).subspan(1))
      title.push_back(fmt::format("{} {}", other.name, other.of(entry)));
    Plot::Panel& panel = find_or_add(plot.panels, &Plot::Panel::title,
                                     {fmt::format("{}", fmt::join(title, ", ")), x, y});
    for (const Level level :
         measured ? std::vector{kSimulated, kMeasured} : std::vector{kSimulated}) {
      const std::optional<Figures>& figures = entry.levels[level];
      const std::string name = measured ? entry.label + ", " + kLevelNames[level] : entry.label;
      add_point(panel, {.name = name, .dashed = level == kMeasured}, along.of(entry),
                figures ? metric.of(entry, *figures) : std::nan(""));
    }
  }
  return plot_svg(plot);
}

}  // namespace stagecraft::compare
