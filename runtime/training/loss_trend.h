#pragma once

#include <cstdint>

namespace stagecraft {

// What a run's losses say about its weights. Checkpoints store the trend, so a resumed run judges
// its health as an unbroken one would.
struct LossTrend {
  double baseline = 0;     // the loss of guessing evenly, or the first loss if that is higher
  double mean = 0;         // a moving average
  double best_mean = 0;    // the average's lowest value
  std::int64_t steps = 0;  // observed and not skipped
  std::int64_t steps_above_baseline = 0;  // in a row
  std::int64_t steps_skipped = 0;         // in a row
  bool healthy = true;                    // the latest loss is near the best
  bool diverged = false;                  // the weights are worse than untrained ones

  void observe(double loss, bool skipped, std::int64_t vocab);
  // Call after `observe`. Unlike the step's own loss, a validation loss has seen the step's update.
  void observe_validation(double loss);

  bool operator==(const LossTrend&) const = default;
};

}  // namespace stagecraft
