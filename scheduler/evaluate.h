#pragma once

#include <vector>

#include "scheduler/costs.h"
#include "scheduler/table.h"
#include "scheduler/timeline.h"

namespace stagecraft {

struct Evaluation {
  double makespan = 0;  // from the first op's start to the last op's end, over all ranks
  double span = 0;      // the longest time from one rank's first start to its last end
  double work = 0;      // the busiest rank's compute time
  std::vector<double> peak_memory;  // by rank

  // The share of `stretch`, which is the makespan or the span, in which the busiest rank is idle.
  double bubble(double stretch) const { return stretch > work ? 1 - work / stretch : 0; }
};

// Computes the times and the memory of a valid table, and fills the timeline if one is given.
//
// A compute op starts as soon as the previous one in its row has ended, its input has arrived and
// its activations are reloaded. A transfer between ranks takes `costs.latency` and occupies neither
// rank, and one within a rank takes no time. A shared channel serves the rank that has waited
// longest, and on a tie the lowest. When memory is freed and taken at the same instant, it is freed
// first.
Evaluation evaluate(const Table& table, const Costs& costs, Timeline* timeline = nullptr);

}  // namespace stagecraft
