#pragma once

#include <map>
#include <optional>
#include <string>
#include <tuple>

#include "launch/commands/bench/results.h"
#include "runtime/planning/layout.h"

namespace stagecraft {
class PreparedRun;
}

namespace stagecraft::throughput {

// How long each case runs.
struct Duration {
  double seconds = 2;               // of timed steps, of which there are at least three
  std::optional<int> steps;         // in place of that
  std::optional<int> warmup_steps;  // by default, as many as take a quarter of `seconds`
};

// Measures a machine and cases on it. All ranks of the job make the same calls, and only rank 0's
// results are whole.
class Runner {
 public:
  Runner(ProcessGroup& world, const Compute& compute, const Duration& duration);

  void probe();
  // Runs on the job's first ranks while the others sleep. A case that cannot run gets its reason.
  const Row& run(const Case& point);

  const Results& results() const { return results_; }

 private:
  Measurement measure(ProcessGroup& group, const Case& point);
  void time_steps(ProcessGroup& group, const PreparedRun& job, Measurement& measured) const;

  ProcessGroup& world_;
  const Compute& compute_;
  Duration duration_;
  Results results_;
  // By workload, microbatch size and rank count, so that all schedules balance their stages by the
  // same costs.
  std::map<std::tuple<std::string, std::int64_t, int>, std::optional<Timings>> timings_;
};

}  // namespace stagecraft::throughput
