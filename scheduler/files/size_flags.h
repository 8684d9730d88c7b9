#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <set>
#include <stdexcept>
#include <string>
#include <vector>

#include "scheduler/table.h"

namespace stagecraft {

// Throws std::invalid_argument if a flag was given that disagrees with the table file at `path`.
inline void check_size_flags(const Table& table, const std::string& path, std::optional<int> ranks,
                             std::optional<int> microbatches, std::optional<int> chunks) {
  const auto check = [&](const char* flag, std::optional<int> given, int actual) {
    if (!given || *given == actual) return;
    throw std::invalid_argument(
        fmt::format("{} is {}, but {} has {}; leave the flag out", flag, *given, path, actual));
  };
  check("--ranks", ranks, table.ranks());
  check("--microbatches", microbatches, table.microbatches);
  int most_stages = 0;  // that any one rank holds
  for (const std::vector<Op>& row : table.rows) {
    std::set<int> stages;
    for (const Op& op : row) stages.insert(op.stage);
    most_stages = std::max(most_stages, static_cast<int>(stages.size()));
  }
  check("--chunks", chunks, most_stages);
}

}  // namespace stagecraft
