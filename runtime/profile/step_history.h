#pragma once

#include <vector>

#include "comm/process_group.h"
#include "runtime/execution/stopwatch.h"
#include "scheduler/timing/summary.h"

namespace stagecraft {

// Keeps the spans of a rank's latest steps.
class StepHistory {
 public:
  explicit StepHistory(std::size_t capacity) : steps_(capacity) {}

  // Call this after each step. The first step is slowed by page faults, so `gather` leaves it out
  // once there is a second.
  void record(Stopwatch& stopwatch);

  // Every rank's steps, oldest first, on rank 0's clock. All ranks call this together, after the
  // same number of steps. Only rank 0 gets the result.
  std::vector<StepSpans> gather(ProcessGroup& group) const;

 private:
  std::vector<std::vector<Span>> steps_;  // a ring buffer
  std::size_t recorded_ = 0;
};

// Each figure's median over the steps.
StepSummary summarize_steps(const Plan& plan, const std::vector<StepSpans>& steps);

}  // namespace stagecraft
