#pragma once

#include <string>

#include "launch/commands/train/time_report.h"
#include "runtime/training/trainer.h"

// What `stagecraft train` writes for programs. Each is one line of JSON.
namespace stagecraft {

std::string metrics_line(const PreparedRun& job, const StepRecord& record);

struct RunSummary {
  std::string schedule;
  std::optional<StepRecord> last;  // none in a dry run
  double median_seconds = 0;
  std::int64_t guesses = 0;  // under post-validation
  std::int64_t guesses_stood = 0;
  std::vector<std::int64_t> switches;  // the steps after which another table took over
  TimeReport times;
  std::optional<std::string> stopped;  // why, if early
  std::string folder;                  // where it saves, if it does
};

std::string summary_line(const PreparedRun& job, const RunSummary& summary);

}  // namespace stagecraft
