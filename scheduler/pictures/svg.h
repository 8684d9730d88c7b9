#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace stagecraft {

struct Point {
  double x;
  double y;
};

// An SVG document on white, in pixels. A style is a list of attributes, and is not escaped.
class Svg {
 public:
  Svg(double width, double height);

  void rectangle(Point corner, Point size, std::string_view style, std::string_view tooltip = {});
  void circle(Point centre, double radius, std::string_view style);
  void line(const std::vector<Point>& points, std::string_view style);
  void text(Point baseline, std::string_view text, std::string_view style = {});

  std::string finish() &&;

 private:
  std::string body_;
};

inline const std::string kCentred = "text-anchor='middle'";
inline const std::string kRightAligned = "text-anchor='end'";
inline constexpr std::string_view kHeading = "font-size='15' font-weight='bold'";
inline constexpr std::string_view kGridLine = "stroke='#e3e3e3'";

// A colour for each index, from a palette that colour-blind readers can tell apart.
std::string_view series_colour(int index);

// Maps values to pixels, and picks round values to mark.
class Scale {
 public:
  Scale(double low, double high, double low_pixel, double high_pixel, bool logarithmic = false);

  double operator()(double value) const;
  std::vector<double> ticks() const;

 private:
  double warp(double value) const;

  double low_;
  double high_;
  double low_pixel_;
  double high_pixel_;
  bool logarithmic_;
};

// A short label for an axis, such as "0.25", "1500" or "2.5M".
std::string tick_label(double value);

}  // namespace stagecraft
