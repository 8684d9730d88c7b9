#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "launch/commands/plan/subject.h"
#include "scheduler/planner/planner.h"

namespace stagecraft::plan {

struct Choice {
  std::size_t candidate;
  planner::Result result;  // its bound holds for all the candidates
};

// The flags that say how to plan, and for how long.
class Effort {
 public:
  void declare(Flags& flags);

  // Shares the time, which counts from `began`, among the candidates. Each takes those of the
  // starts that suit it. After Ctrl-C, it returns the best so far.
  Choice plan(const std::vector<Candidate>& candidates,
              const std::vector<std::pair<std::string, Table>>& starts, double began) const;

 private:
  std::optional<double> time_limit_;
  std::optional<std::int64_t> iterations_;
  std::int64_t seed_ = 0;
  std::string solver_ = "auto";
  std::string cache_folder_;
};

// The bound, and how much came from the start, the search and the MILP.
nlohmann::ordered_json json_of(const planner::Result& result);

}  // namespace stagecraft::plan
