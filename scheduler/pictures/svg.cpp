#include "scheduler/pictures/svg.h"

#include <fmt/core.h>
#include <unicode/utf8.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <utility>

namespace stagecraft {
namespace {

// Bytes that are not UTF-8, and characters that XML does not allow, each become a question mark.
std::string escaped(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    std::size_t length = 0;
    UChar32 code = 0;  // negative if the bytes are not UTF-8
    // NOLINTNEXTLINE(bugprone-inc-dec-in-conditions): inside ICU's macro
    U8_NEXT(reinterpret_cast<const std::uint8_t*>(text.data()), length, text.size(), code);
    const bool allowed = code >= ' ' && code != 0xFFFE && code != 0xFFFF;
    switch (code) {
      case '&': result += "&amp;"; break;
      case '<': result += "&lt;"; break;
      case '>': result += "&gt;"; break;
      default: result += allowed ? text.substr(0, length) : "?";
    }
    text.remove_prefix(allowed ? length : 1);
  }
  return result;
}

}  // namespace

Svg::Svg(double width, double height)
    : body_(fmt::format("<svg xmlns='http://www.w3.org/2000/svg' width='{0:.0f}' height='{1:.0f}' "
                        "viewBox='0 0 {0:.0f} {1:.0f}' font-family='Helvetica, Arial, sans-serif' "
                        "font-size='12' fill='#222'>\n",
                        width, height)) {
  rectangle({0, 0}, {width, height}, "fill='white'");
}

void Svg::rectangle(Point corner, Point size, std::string_view style, std::string_view tooltip) {
  body_ += fmt::format("<rect x='{:.6g}' y='{:.6g}' width='{:.5g}' height='{:.5g}' {}", corner.x,
                       corner.y, size.x, size.y, style);
  body_ += tooltip.empty() ? "/>\n" : fmt::format("><title>{}</title></rect>\n", escaped(tooltip));
}

void Svg::circle(Point centre, double radius, std::string_view style) {
  body_ += fmt::format("<circle cx='{:.1f}' cy='{:.1f}' r='{}' {}/>\n", centre.x, centre.y, radius,
                       style);
}

void Svg::line(const std::vector<Point>& points, std::string_view style) {
  body_ += "<polyline points='";
  for (const Point& point : points) body_ += fmt::format("{:.1f},{:.1f} ", point.x, point.y);
  body_ += fmt::format("' fill='none' {}/>\n", style);
}

void Svg::text(Point baseline, std::string_view text, std::string_view style) {
  body_ += fmt::format("<text x='{:.1f}' y='{:.1f}' {}>{}</text>\n", baseline.x, baseline.y, style,
                       escaped(text));
}

std::string Svg::finish() && { return std::move(body_) + "</svg>\n"; }

std::string_view series_colour(int index) {
  // Okabe and Ito's, with a darker yellow that shows on white.
  constexpr auto kColours = std::to_array<std::string_view>(
      {"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333", "#9a9a00"});
  return kColours.at(index % kColours.size());
}

Scale::Scale(double low, double high, double low_pixel, double high_pixel, bool logarithmic)
    : low_(low),
      high_(high),
      low_pixel_(low_pixel),
      high_pixel_(high_pixel),
      logarithmic_(logarithmic) {
  if (high_ - low_ > 1e-12 * std::abs(high_) + 1e-300) return;
  const double margin = low_ == 0 ? 1 : std::abs(low_) / 2;
  if (low_ != 0) low_ -= margin;
  high_ += margin;
}

double Scale::warp(double value) const { return logarithmic_ ? std::log10(value) : value; }

double Scale::operator()(double value) const {
  const double share = (warp(value) - warp(low_)) / (warp(high_) - warp(low_));
  return low_pixel_ + share * (high_pixel_ - low_pixel_);
}

std::vector<double> Scale::ticks() const {
  constexpr double kPixelsPerTick = 56;
  constexpr double kSlack = 1e-9;
  const double wanted = std::clamp(std::abs(high_pixel_ - low_pixel_) / kPixelsPerTick, 4.0, 16.0);
  std::vector<double> values;

  if (const double decades = warp(high_) - warp(low_); logarithmic_ && decades >= 0.8) {
    const int stride = static_cast<int>(std::ceil(decades / (wanted + 2)));
    for (int power = std::floor(warp(low_)); power <= warp(high_) + kSlack; power += stride) {
      for (const double digit : {1, 2, 5}) {
        const double value = digit * std::pow(10, power);
        const bool inside = value >= low_ * (1 - kSlack) && value <= high_ * (1 + kSlack);
        if (inside && (digit == 1 || 2 * decades < wanted)) values.push_back(value);
      }
    }
    return values;
  }

  const double rough = (high_ - low_) / wanted;
  const double decade = std::pow(10, std::floor(std::log10(rough)));
  const double digits = rough / decade;
  const double step = decade * (digits < 1.4 ? 1 : digits < 3 ? 2 : digits < 7 ? 5 : 10);
  for (std::int64_t i = std::ceil(low_ / step - kSlack); i <= high_ / step + kSlack; ++i) {
    values.push_back(static_cast<double>(i) * step);
  }
  return values;
}

std::string tick_label(double value) {
  constexpr auto kUnits =
      std::to_array<std::pair<double, char>>({{1e12, 'T'}, {1e9, 'G'}, {1e6, 'M'}, {1e3, 'k'}});
  for (const auto& [size, letter] : kUnits) {
    if (std::abs(value) >= std::max(size, 1e4))
      return fmt::format("{:.5g}{}", value / size, letter);
  }
  return fmt::format("{:.5g}", value);
}

}  // namespace stagecraft
