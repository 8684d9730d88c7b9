#pragma once

#include <atomic>
#include <climits>
#include <mutex>
#include <thread>

#include "runtime/planning/run_plan.h"

namespace stagecraft {

struct ReplannerOptions {
  int max_rounds = INT_MAX;   // each round searches twice as long as the one before
  bool idle_priority = true;  // whether the search runs only when a core is idle
};

// Searches for a faster table during training, on a thread of rank 0 that runs only when a core is
// idle. What it offers has the run's placement and split, fits its memory pools, and simulates
// faster. All ranks make the same calls.
class Replanner {
 public:
  // It gives up after so many seconds. The plan must outlive it.
  Replanner(ProcessGroup& group, const RunPlan& plan, double seconds,
            ReplannerOptions options = {});
  ~Replanner() { stop_ = true; }

  // While a step is in flight: whether the search has found a table. Allocates nothing.
  bool poll() { return group_.any(has_table_); }
  // After a `poll` that said so.
  Table take();
  // Blocks until the search has ended by itself.
  void wait() { thread_ = {}; }

 private:
  void search(const RunPlan& plan, double deadline);

  ProcessGroup& group_;
  ReplannerOptions options_;
  std::atomic<bool> stop_ = false;
  std::atomic<bool> has_table_ = false;
  std::mutex mutex_;
  Table table_;
  std::jthread thread_;  // last, so that it is joined before what it uses goes
};

}  // namespace stagecraft
