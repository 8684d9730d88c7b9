#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "scheduler/schedules.h"

namespace stagecraft {

// What a schedule's paper predicts. Like the papers, a formula assumes that transfers take no time
// and that all stages have the mean costs. It is given even where its conditions do not hold;
// docs/schedules.md lists those conditions.
struct Formula {
  std::string_view idle_expression;  // in P ranks, and one stage's F, B and W
  double work;                       // the compute time of one rank
  double idle;                       // the idle time within the longest span
  double peak_memory;                // on the fullest rank, if B frees nothing

  double span() const { return work + idle; }
  double bubble() const { return idle > 0 ? idle / span() : 0; }
};

// Returns nothing for a table file, or for a schedule that has no closed form.
std::optional<Formula> closed_formula(const std::string& name, const ScheduleRequest& request);

}  // namespace stagecraft
