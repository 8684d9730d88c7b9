#include "scheduler/files/cell.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <limits>
#include <optional>

namespace stagecraft {
namespace {

constexpr auto kVerbs = std::to_array<std::string_view>(
    {"F", "I", "B", "W", "BW", "OFFLOAD", "RELOAD", "SEND_F", "RECV_F", "SEND_B", "RECV_B",
     "UNSHARD", "RESHARD", "REDUCE_GRAD"});
constexpr std::string_view kDigits = "0123456789";

std::optional<int> parse_number(std::string_view text) {
  if (text.empty() || text.find_first_not_of(kDigits) != std::string_view::npos) return {};
  int value = std::numeric_limits<int>::max();  // from_chars leaves it so on overflow
  std::from_chars(text.data(), text.data() + text.size(), value);
  return value;
}

// Blanks may stand around the letters, but not within a number.
std::string_view without_blanks(std::string_view text) {
  while (text.starts_with(' ')) text.remove_prefix(1);
  while (text.ends_with(' ')) text.remove_suffix(1);
  return text;
}

std::optional<Cell> parse_one(std::string_view text) {
  text = without_blanks(text);
  const std::size_t verb_begin = std::min(text.find_first_not_of(kDigits), text.size());
  const std::size_t verb_end = std::min(text.find_first_of(kDigits, verb_begin), text.size());
  const auto stage = parse_number(text.substr(0, verb_begin));
  const auto verb =
      std::ranges::find(kVerbs, without_blanks(text.substr(verb_begin, verb_end - verb_begin)));
  if (!stage || verb == kVerbs.end()) return {};

  Cell cell{*stage, 0, static_cast<Cell::Verb>(verb - kVerbs.begin())};
  if (!cell.has_microbatch()) return verb_end == text.size() ? std::optional(cell) : std::nullopt;
  const auto microbatch = parse_number(text.substr(verb_end));
  if (!microbatch) return {};
  cell.microbatch = *microbatch;
  return cell;
}

}  // namespace

std::string to_string(const Cell& cell) {
  const std::string_view verb = kVerbs.at(static_cast<std::size_t>(cell.verb));
  if (!cell.has_microbatch()) return fmt::format("{}{}", cell.stage, verb);
  return fmt::format("{}{}{}", cell.stage, verb, cell.microbatch);
}

std::string Entry::name() const {
  return fmt::format("{} (row {}, column {})", to_string(cell), row, column);
}

std::vector<Cell> parse_cell(std::string_view text) {
  std::string upper(text);
  for (char& c : upper) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  std::string_view parts = upper;

  if (!parts.starts_with('(')) {
    const auto cell = parse_one(parts);
    return cell ? std::vector{*cell} : std::vector<Cell>{};
  }
  const std::size_t close = parts.find(')');
  if (close == std::string_view::npos) return {};
  if (without_blanks(parts.substr(close + 1)) != "OVERLAP_F_B") return {};
  parts = parts.substr(1, close - 1);

  std::vector<Cell> cells;
  for (std::size_t begin = 0, end = 0; begin <= parts.size(); begin = end + 1) {
    end = std::min(parts.find(';', begin), parts.size());
    const auto cell = parse_one(parts.substr(begin, end - begin));
    if (!cell || !cell->computes()) return {};
    cells.push_back(*cell);
  }
  return cells;
}

}  // namespace stagecraft
