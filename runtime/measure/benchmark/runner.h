#pragma once

#include <functional>
#include <vector>

#include "runtime/measure/benchmark/results.h"
#include "runtime/measure/timed_steps.h"

namespace stagecraft::benchmark {

// Runs each case on the job's first ranks while the others sleep, and calls `after_case` with the
// results so far. A case that cannot run gets a row with the reason. If `probes`, the machine's
// ceilings are measured first. All ranks call this together, and only rank 0's results are whole.
Results run_cases(ProcessGroup& world, const Compute& compute, const std::vector<Case>& cases,
                  TimingOptions timing, bool probes,
                  const std::function<void(const Results&)>& after_case);

}  // namespace stagecraft::benchmark
