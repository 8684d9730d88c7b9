#pragma once

#include <optional>
#include <vector>

#include "scheduler/timeline.h"
#include "scheduler/timing/spans.h"

namespace stagecraft {

// All in seconds.
struct StepSummary {
  struct Rank {
    double compute = 0;    // in the table's ops
    double optimizer = 0;  // the rest of the compute stream's work: clearing, the norm, updates
    double wait = 0;       // what remains of the step
    // The part of the wait after an op's input was ready on another rank.
    double exposed_transfer = 0;
  };

  double step = 0;  // from when all ranks have begun, or the first op has, to the last one's finish
  double makespan = 0;  // of the table's ops, over all ranks
  double span = 0;      // the longest such stretch of one rank
  std::vector<Rank> ranks;

  // The share of a stretch of time, such as the makespan, in which the busiest rank is idle.
  double bubble(double stretch) const;
};

StepSummary summarize(const Plan& plan, const StepSpans& spans);
// Each figure's median over one step or more.
StepSummary median_summary(const std::vector<StepSummary>& steps);

struct SlowRank {
  int rank;
  double factor;  // measured over predicted compute time, relative to the median rank's
};

// Goes by compute time alone, so the ranks that wait for a slow one are not blamed.
std::optional<SlowRank> find_slow_rank(const StepSummary& measured, const StepSummary& predicted);

// The first replica's ops from time 0, with the bytes of activations that each rank holds.
Timeline timeline_of(const Plan& plan, const StepSpans& spans);

}  // namespace stagecraft
