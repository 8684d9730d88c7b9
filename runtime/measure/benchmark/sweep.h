#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/description/model_choice.h"
#include "runtime/measure/benchmark/results.h"

namespace stagecraft::benchmark {

// A workload is a model and a batch of random tokens, given here as a case that has no layout yet.
// A named workload never changes, so that results stay comparable.
const std::vector<Case>& named_workloads();

// Says which cases to run. An empty list stands for its default.
struct Sweep {
  std::optional<ModelChoice> model;  // replaces the named workloads
  std::vector<std::string> workloads;
  std::vector<std::string> schedules;
  std::vector<int> ranks;
  std::vector<int> microbatches;
  std::vector<int> chunks;
  int replicas = 1;
  bool strategies = false;  // trains one batch in each kind of parallelism, with equal losses

  // Throws std::invalid_argument for input that no case could run with. Needs no device.
  void check(int job_ranks) const;
  // Every combination once, ordered by workload, ranks, schedule, chunks and microbatches.
  std::vector<Case> cases(int job_ranks, const DeviceInfo& device) const;
};

}  // namespace stagecraft::benchmark
