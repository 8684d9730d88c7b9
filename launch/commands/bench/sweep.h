#pragma once

#include <string>
#include <vector>

#include "launch/commands/bench/results.h"
#include "launch/commands/bench/workloads.h"
#include "launch/flags/flags.h"
#include "launch/flags/model_flags.h"

namespace stagecraft::throughput {

// The flags that say which cases to run. An empty list stands for its default.
class SweepFlags {
 public:
  void declare(Flags& flags);

  // Throws std::invalid_argument for what no case could run with. Needs no device.
  void check(int job_ranks) const;
  // Every combination, once, by workload, then ranks, schedule, chunks and microbatches.
  std::vector<Case> cases(int job_ranks, const DeviceInfo& device) const;
  // Whether the cases are ways to train on one batch, whose losses should agree.
  bool compares_strategies() const { return strategies_; }

 private:
  void add_strategies(Case point, int job_ranks, std::vector<Case>& cases) const;
  std::vector<Workload> workloads(const DeviceInfo& device) const;
  std::vector<std::string> schedules(int ranks) const;
  void add_layouts(Case point, std::vector<Case>& cases) const;

  ModelFlags model_;
  std::vector<std::string> workloads_;
  std::vector<std::string> schedules_;
  std::vector<int> ranks_;
  std::vector<int> microbatches_;
  std::vector<int> chunks_;
  int replicas_ = 1;
  bool strategies_ = false;
};

}  // namespace stagecraft::throughput
