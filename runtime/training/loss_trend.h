#pragma once

#include <cstdint>

namespace stagecraft {

// What a run's losses say about its weights. Checkpoints store it, so a resume changes no verdict.
struct LossTrend {
  double baseline = 0;     // the loss of guessing evenly, or the first loss if that is higher
  double mean = 0;         // a moving average
  double best_mean = 0;    // its lowest value
  std::int64_t steps = 0;  // that were observed and not skipped
  std::int64_t steps_above_baseline = 0;  // in a row
  std::int64_t steps_skipped = 0;         // in a row
  bool healthy = true;                    // the latest loss is near the best
  bool diverged = false;                  // the weights are worse than untrained ones

  void observe(double loss, bool skipped, std::int64_t vocab);
  // After `observe`. Unlike the step's own loss, this one has seen the step's update.
  void observe_validation(double loss);

  bool operator==(const LossTrend&) const = default;
};

}  // namespace stagecraft
