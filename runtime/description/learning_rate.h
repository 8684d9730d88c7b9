#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>

namespace stagecraft {

struct LearningRate {
  double peak = 0;
  double floor = 0;  // equal to the peak for a constant rate
  std::int64_t warmup = 0;

  // Rises in a line through the warm-up, then falls by half a cosine to the floor at the last step.
  double at(std::int64_t step, std::int64_t last_step) const {
    if (step <= warmup) return peak * static_cast<double>(step) / static_cast<double>(warmup);
    const double progress =
        static_cast<double>(step - warmup) / static_cast<double>(last_step - warmup);
    return floor + (peak - floor) * (1 + std::cos(std::numbers::pi * progress)) / 2;
  }
};

}  // namespace stagecraft
