#pragma once

#include <atomic>
#include <climits>
#include <mutex>
#include <optional>
#include <thread>

#include "runtime/training/prepared_run.h"

namespace stagecraft {

struct ReplannerOptions {
  int max_rounds = INT_MAX;   // each round searches twice as long as the one before
  bool idle_priority = true;  // whether the search runs only when a core is idle
};

// Searches for a faster table while the job trains, on a thread of rank 0 that runs only when a
// core is idle. What it offers has the job's placement and split, fits its memory pools, and
// simulates faster. All ranks make the same calls.
class Replanner {
 public:
  // It gives up after so many seconds. The job must outlive it, and have switched to no other table
  // yet.
  Replanner(ProcessGroup& group, const PreparedRun& job, double seconds,
            ReplannerOptions options = {});
  ~Replanner();

  // While a step is in flight: whether the search has found a table. Allocates nothing.
  bool poll() { return group_.any(has_table_); }
  // After a `poll` that said so.
  Table take();
  // Blocks until the search has ended by itself.
  void wait();

 private:
  void search(const PreparedRun& job, const Layout& first, double deadline);

  ProcessGroup& group_;
  ReplannerOptions options_;
  std::atomic<bool> stop_ = false;
  std::atomic<bool> has_table_ = false;
  std::mutex mutex_;
  Table table_;
  std::thread thread_;
};

}  // namespace stagecraft
