#include "runtime/training/loss_trend.h"

#include <algorithm>
#include <cmath>

namespace stagecraft {
namespace {

// Multiples of the baseline. A run without a warm-up may have a high loss for a few steps.
constexpr double kHigh = 1.1;
constexpr double kExploded = 3;
constexpr std::int64_t kMostHighSteps = 20;
// On data that it was not trained on, a sound model can be this many times worse than guessing.
// That applies to a fine-tune's first loss, and to the validation loss of a model that overfits.
constexpr double kHighestOnUnseenData = 10;

constexpr double kSmoothing = 0.1;

}  // namespace

void LossTrend::observe(double loss, bool skipped, std::int64_t vocab) {
  if (skipped || !std::isfinite(loss)) {
    healthy = false;
    diverged = diverged || ++steps_skipped > 1 || !std::isfinite(loss);
    return;
  }
  steps_skipped = 0;
  if (steps++ == 0) {
    const double guessing = std::log(static_cast<double>(vocab));
    baseline = std::clamp(loss, guessing, kHighestOnUnseenData * guessing);
    mean = best_mean = std::min(loss, baseline);
  }
  const bool high = loss > kHigh * baseline;
  steps_above_baseline = high ? steps_above_baseline + 1 : 0;
  // The margin is wide enough for the noise between small batches.
  healthy = !high && loss <= 1.25 * best_mean + 1;
  diverged = loss > kExploded * baseline || steps_above_baseline >= kMostHighSteps;
  mean += kSmoothing * (std::min(loss, baseline) - mean);
  best_mean = std::min(best_mean, mean);
}

void LossTrend::observe_validation(double loss) {
  if (steps == 0 || loss <= kHighestOnUnseenData * baseline) return;
  healthy = false;
  diverged = true;
}

}  // namespace stagecraft
