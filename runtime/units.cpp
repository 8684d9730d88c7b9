#include "runtime/units.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <initializer_list>

#include "scheduler/files/text.h"

namespace stagecraft {
namespace {

// Formats three significant digits, in the largest unit in which the value is about 1 or more.
std::string scaled(double value, double step, std::initializer_list<const char*> units) {
  const auto* unit = units.begin();
  for (; value >= 999.5 && unit + 1 != units.end(); ++unit) value /= step;
  const bool whole = unit == units.begin() && value == std::floor(value);
  const int decimals = whole || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2;
  return fmt::format("{:.{}f}{}", value, decimals, *unit);
}

}  // namespace

std::string format_bytes(std::int64_t bytes) {
  return scaled(static_cast<double>(bytes), 1024, {" B", " KiB", " MiB", " GiB", " TiB"});
}

std::string format_bytes_up(std::int64_t bytes) {
  // Each try adds less than one unit of the last digit that is shown.
  for (std::int64_t tried = bytes;; tried += tried / 2048 + 1) {
    std::string text = format_bytes(tried);
    if (parse_bytes(text).value_or(bytes) >= bytes) return text;
  }
}

std::string format_count(double count) { return scaled(count, 1000, {"", "k", "M", "B", "T"}); }

std::string format_seconds(double seconds) {
  if (seconds < 59.95) return scaled(seconds * 1e6, 1000, {" us", " ms", " s"});
  const std::int64_t whole = std::llround(seconds);
  if (whole < 3600) return fmt::format("{}m{:02}s", whole / 60, whole % 60);
  if (whole < 86400) return fmt::format("{}h{:02}m", whole / 3600, whole / 60 % 60);
  return fmt::format("{}d{:02}h", whole / 86400, whole / 3600 % 24);
}

std::string format_lifespan(double seconds) {
  const double days = seconds / 86400;
  return days < 365.25 ? fmt::format("{:.1f} days", days)
                       : fmt::format("{:.1f} years", days / 365.25);
}

std::string format_progress(std::int64_t bytes, std::optional<std::int64_t> total, double seconds) {
  constexpr int kWidth = 24;
  const double rate = static_cast<double>(bytes) / seconds;
  std::string line =
      fmt::format("{}  {}/s", format_bytes(bytes), format_bytes(static_cast<std::int64_t>(rate)));
  if (!total) return line;
  const double share = static_cast<double>(bytes) / static_cast<double>(std::max(*total, bytes));
  return fmt::format("[{:<{}}] {:3}%  {}  {} left", std::string(share * kWidth, '#'), kWidth,
                     static_cast<int>(100 * share), line,
                     format_seconds(seconds / share - seconds));
}

std::optional<std::int64_t> parse_bytes(std::string_view text) {
  std::string word = lower_case(text);
  std::erase(word, ' ');
  const char* end = word.data() + word.size();
  double value = 0;
  const auto [rest, error] = std::from_chars(word.data(), end, value);
  std::string_view unit(rest, end);
  if (unit.ends_with('b')) unit.remove_suffix(1);
  if (!unit.empty()) {
    const std::size_t power = std::string_view("kmgtp").find(unit[0]);
    if (power == std::string_view::npos || (unit.size() > 1 && unit.substr(1) != "i"))
      return std::nullopt;
    value *= std::pow(unit.size() > 1 ? 1024 : 1000, power + 1);
  }
  if (error != std::errc() || !(value >= 0 && value < 0x1p63)) return std::nullopt;
  return std::llround(value);
}

}  // namespace stagecraft
