#pragma once

#include <vector>

#include "launch/flags/flags.h"
#include "scheduler/costs.h"

namespace stagecraft {

// The flags that give the evaluator's costs directly, once or for each stage.
class CostFlags {
 public:
  void declare(Flags& flags);

  // A set that is given once is the mean stage's, and the shares scale it. Throws
  // std::invalid_argument.
  Costs resolve(const std::vector<double>& shares) const;
  // For how many stages the longest list has sets.
  int stages_listed() const;
  int ranks_per_channel() const { return ranks_per_channel_; }
  bool gives_stage_costs() const;

 private:
  std::vector<double> times_ = {1, 1, 1};
  double latency_ = 0;
  std::vector<double> memory_ = {1, 1};
  std::vector<double> offload_times_;
  int ranks_per_channel_ = 1;
};

}  // namespace stagecraft
