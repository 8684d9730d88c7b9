#pragma once

#include <optional>
#include <string>

#include "runtime/training/prepared_run.h"
#include "scheduler/timing/summary.h"

namespace stagecraft {

// Where a run's time went: medians over its latest steps, beside the simulator's prediction.
struct TimeReport {
  StepSummary measured;
  std::optional<StepSummary> predicted;  // only from costs that were measured
  std::optional<SlowRank> slow;
};

TimeReport time_report(const PreparedRun& job, const std::vector<StepSpans>& steps);
// `hosts` is by rank.
std::string describe_times(const TimeReport& report, const std::vector<std::string>& hosts);

}  // namespace stagecraft
