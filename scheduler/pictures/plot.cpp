#include "scheduler/pictures/plot.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace stagecraft {
namespace {

constexpr Point kPanelSize = {440, 320};
constexpr double kLeft = 72;  // margins within a panel
constexpr double kRight = 20;
constexpr double kTop = 30;
constexpr double kBottom = 52;
constexpr double kTitleHeight = 34;
constexpr double kLegendRow = 20;
constexpr double kLegendKey = 28;
constexpr double kLetterWidth = 7.5;

bool can_show(const Plot::Axis& axis, double value) {
  return std::isfinite(value) && (!axis.logarithmic || value > 0);
}

Scale scale_of(const Plot::Axis& axis, const Plot::Panel& panel, double Point::*coordinate,
               double from, double to) {
  std::vector<double> values = axis.ticks;
  for (const Plot::Series& series : panel.series) {
    for (const Point& point : series.points) values.push_back(point.*coordinate);
  }
  std::erase_if(values, [&](double value) { return !can_show(axis, value); });
  if (values.empty()) values.push_back(1);
  if (axis.from_zero && !axis.logarithmic) values.push_back(0);
  const auto [low, high] = std::ranges::minmax(values);
  const double inset = std::copysign(8, to - from);  // keeps markers off the frame
  return {low, high, low == 0 ? from : from + inset, to - inset, axis.logarithmic};
}

std::vector<double> ticks_of(const Plot::Axis& axis, const Scale& scale) {
  std::vector<double> ticks = axis.ticks.empty() ? scale.ticks() : axis.ticks;
  std::erase_if(ticks, [&](double value) { return !can_show(axis, value); });
  return ticks;
}

// The first series of each name. A name's index in this list chooses its colour and marker.
using Legend = std::vector<const Plot::Series*>;

int index_in(const Legend& legend, const Plot::Series& series) {
  return std::ranges::find(legend, series.name, &Plot::Series::name) - legend.begin();
}

// Once the colours run out, markers are hollow, and then square.
void draw_series(Svg& svg, int index, bool dashed, const std::vector<Point>& line,
                 const std::vector<Point>& markers) {
  constexpr int kColours = 8;
  const std::string_view colour = series_colour(index);
  const std::string stroke = fmt::format("stroke='{}' stroke-width='1.8'", colour);
  if (line.size() > 1) svg.line(line, stroke + (dashed ? " stroke-dasharray='6 4'" : ""));
  const std::string marker =
      fmt::format("{} fill='{}'", stroke, index / kColours % 2 == 0 ? colour : "white");
  for (const Point& point : markers) {
    if (index < 2 * kColours) {
      svg.circle(point, 2.8, marker);
    } else {
      svg.rectangle({point.x - 3, point.y - 3}, {6, 6}, marker);
    }
  }
}

void draw_panel(Svg& svg, const Plot::Panel& panel, const Legend& legend, Point corner) {
  const double left = corner.x + kLeft;
  const double right = corner.x + kPanelSize.x - kRight;
  const double top = corner.y + kTop;
  const double bottom = corner.y + kPanelSize.y - kBottom;
  const Scale x = scale_of(panel.x, panel, &Point::x, left, right);
  const Scale y = scale_of(panel.y, panel, &Point::y, bottom, top);

  for (const double tick : ticks_of(panel.x, x)) {
    svg.line({{x(tick), top}, {x(tick), bottom}}, kGridLine);
    svg.text({x(tick), bottom + 16}, tick_label(tick), kCentred);
  }
  for (const double tick : ticks_of(panel.y, y)) {
    svg.line({{left, y(tick)}, {right, y(tick)}}, kGridLine);
    svg.text({left - 6, y(tick) + 4}, tick_label(tick), kRightAligned);
  }
  svg.rectangle({left, top}, {right - left, bottom - top}, "fill='none' stroke='#888'");
  const Point middle = {(left + right) / 2, (top + bottom) / 2};
  svg.text({middle.x, top - 9}, panel.title, kCentred + " font-weight='bold'");
  svg.text({middle.x, bottom + 34}, panel.x.label, kCentred);
  svg.text({-middle.y, corner.x + 20}, panel.y.label, kCentred + " transform='rotate(-90)'");

  constexpr std::size_t kMaxMarkers = 40;
  for (const Plot::Series& series : panel.series) {
    std::vector<std::vector<Point>> runs(1);  // the parts of the line between its gaps
    for (const Point& point : series.points) {
      if (can_show(panel.x, point.x) && can_show(panel.y, point.y)) {
        runs.back().push_back({x(point.x), y(point.y)});
      } else {
        runs.emplace_back();
      }
    }
    for (const std::vector<Point>& run : runs) {
      draw_series(svg, index_in(legend, series), series.dashed, run,
                  run.size() <= kMaxMarkers ? run : std::vector<Point>{});
    }
  }
}

}  // namespace

std::string plot_svg(const Plot& plot) {
  const int panels = static_cast<int>(plot.panels.size());
  const int columns = std::max(1, std::min(plot.columns, panels));
  const int rows = (panels + columns - 1) / columns;
  const double width = std::max(columns * kPanelSize.x, 2 * kRight + 9 * plot.title.size());
  const double top = plot.title.empty() ? 0 : kTitleHeight;
  const double bottom = top + rows * kPanelSize.y;

  Legend legend;
  double entry_width = kLegendKey;
  for (const Plot::Panel& panel : plot.panels) {
    for (const Plot::Series& series : panel.series) {
      if (index_in(legend, series) == std::ssize(legend)) legend.push_back(&series);
      entry_width = std::max(entry_width, kLegendKey + 24 + kLetterWidth * series.name.size());
    }
  }
  const int per_row = std::max(1, static_cast<int>((width - kRight) / entry_width));

  Svg svg(width, bottom + kLegendRow * std::ceil(1.0 * legend.size() / per_row) + 10);
  svg.text({kRight, 24}, plot.title, kHeading);
  for (int i = 0; i < panels; ++i) {
    const int row = i / columns;
    draw_panel(svg, plot.panels[i], legend, {i % columns * kPanelSize.x, top + row * kPanelSize.y});
  }
  for (int i = 0; i < std::ssize(legend); ++i) {
    const int row = i / per_row;
    const auto [x, y] = Point{kRight + entry_width * (i % per_row), bottom + 8 + kLegendRow * row};
    draw_series(svg, i, legend[i]->dashed, {{x, y}, {x + kLegendKey, y}},
                {{x + kLegendKey / 2, y}});
    svg.text({x + kLegendKey + 6, y + 4}, legend[i]->name);
  }
  return std::move(svg).finish();
}

}  // namespace stagecraft
