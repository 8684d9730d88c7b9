#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "scheduler/table.h"

namespace stagecraft {

// The table's chunk count: the largest number of stages that any rank holds.
inline int most_stages_on_a_rank(const Table& table) {
  std::vector<int> last_holder(table.stages, -1);
  int most = 0;
  for (int rank = 0; rank < table.ranks(); ++rank) {
    int count = 0;
    for (const Op& op : table.rows[rank])
      count += std::exchange(last_holder[op.stage], rank) != rank;
    most = std::max(most, count);
  }
  return most;
}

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
  check("--chunks", chunks, most_stages_on_a_rank(table));
}

}  // namespace stagecraft
