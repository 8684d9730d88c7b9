#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "scheduler/planner/problem.h"

namespace stagecraft::planner {

struct CachedPlan {
  Table table;  // has the problem's size and placement, but may exceed its memory limits
  double lower_bound = 0;
  double seconds = 0;  // spent on it so far
  std::int64_t iterations = 0;
};

// A folder with one JSON file for each solved problem. Several processes may share it.
class Cache {
 public:
  // Makes the folder. Throws std::invalid_argument if it cannot be written.
  explicit Cache(std::filesystem::path folder);

  struct Findings {
    std::optional<CachedPlan> exact;
    std::vector<Table> near;           // of the same placement, the nearest in costs first
    std::vector<std::string> notices;  // about files that were skipped
  };
  Findings look_up(const Problem& problem) const;

  // Returns a message if the plan could not be written.
  std::optional<std::string> store(const Problem& problem, const CachedPlan& plan) const;

 private:
  std::filesystem::path folder_;
};

}  // namespace stagecraft::planner
