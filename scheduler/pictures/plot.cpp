#include "scheduler/pictures/plot.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "scheduler/pictures/svg.h"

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

Scale scale_of(const Plot::Axis& axis, std::vector<double> values, double from, double to) {
  values.insert(values.end(), axis.ticks.begin(), axis.ticks.end());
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

// The plot's distinct series. A series' index in this list chooses its colour and marker.
class Legend {
 public:
  explicit Legend(const Plot& plot) {
    for (const Plot::Panel& panel : plot.panels) {
      for (const Plot::Series& series : panel.series) {
        if (series.x.size() != series.y.size()) {
          throw std::logic_error(fmt::format("the series '{}' has {} x values and {} y values",
                                             series.name, series.x.size(), series.y.size()));
        }
        if (index_of(series) == entries_.size()) entries_.push_back(&series);
        entry_width_ = std::max(entry_width_, kLegendKey + 24 + kLetterWidth * series.name.size());
      }
    }
  }

  double height(double width) const {
    return kLegendRow * std::ceil(static_cast<double>(entries_.size()) / per_row(width));
  }

  // Once the colours run out, markers are hollow, and then square.
  void draw_series(Svg& svg, const Plot::Series& series, const std::vector<Point>& line,
                   const std::vector<Point>& markers) const {
    constexpr int kColours = 8;
    const int index = index_of(series);
    const std::string_view colour = series_colour(index);
    const std::string stroke = fmt::format("stroke='{}' stroke-width='1.8'", colour);
    if (line.size() > 1) svg.line(line, stroke + (series.dashed ? " stroke-dasharray='6 4'" : ""));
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

  void draw(Svg& svg, double top, double width) const {
    for (int i = 0; i < entries_.size(); ++i) {
      const int row = i / per_row(width);
      const Point at = {kRight + entry_width_ * (i % per_row(width)), top + kLegendRow * row};
      draw_series(svg, *entries_[i], {at, {at.x + kLegendKey, at.y}},
                  {{at.x + kLegendKey / 2, at.y}});
      svg.text({at.x + kLegendKey + 6, at.y + 4}, entries_[i]->name);
    }
  }

 private:
  int per_row(double width) const {
    return std::max(1, static_cast<int>((width - kRight) / entry_width_));
  }
  int index_of(const Plot::Series& series) const {
    return std::ranges::find(entries_, series.name, &Plot::Series::name) - entries_.begin();
  }

  std::vector<const Plot::Series*> entries_;
  double entry_width_ = kLegendKey;
};

void draw_panel(Svg& svg, const Plot::Panel& panel, const Legend& legend, Point corner) {
  const double left = corner.x + kLeft;
  const double right = corner.x + kPanelSize.x - kRight;
  const double top = corner.y + kTop;
  const double bottom = corner.y + kPanelSize.y - kBottom;
  std::vector<double> xs;
  std::vector<double> ys;
  for (const Plot::Series& series : panel.series) {
    xs.insert(xs.end(), series.x.begin(), series.x.end());
    ys.insert(ys.end(), series.y.begin(), series.y.end());
  }
  const Scale x = scale_of(panel.x, xs, left, right);
  const Scale y = scale_of(panel.y, ys, bottom, top);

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
  svg.text({middle.x, top - 9}, panel.title, fmt::format("{} font-weight='bold'", kCentred));
  svg.text({middle.x, bottom + 34}, panel.x.label, kCentred);
  svg.text({-middle.y, corner.x + 20}, panel.y.label,
           fmt::format("{} transform='rotate(-90)'", kCentred));

  constexpr std::size_t kMaxMarkers = 40;
  for (const Plot::Series& series : panel.series) {
    std::vector<Point> run;
    for (std::size_t i = 0; i <= series.x.size(); ++i) {
      if (i < series.x.size() && can_show(panel.x, series.x[i]) && can_show(panel.y, series.y[i])) {
        run.push_back({x(series.x[i]), y(series.y[i])});
        continue;
      }
      legend.draw_series(svg, series, run, run.size() <= kMaxMarkers ? run : std::vector<Point>{});
      run.clear();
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
  const Legend legend(plot);

  Svg svg(width, bottom + legend.height(width) + 10);
  svg.text({kRight, 24}, plot.title, kHeading);
  for (int i = 0; i < panels; ++i) {
    const int row = i / columns;
    draw_panel(svg, plot.panels[i], legend, {i % columns * kPanelSize.x, top + row * kPanelSize.y});
  }
  legend.draw(svg, bottom + 8, width);
  return std::move(svg).finish();
}

}  // namespace stagecraft
