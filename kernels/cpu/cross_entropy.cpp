#include <cmath>
#include <cstring>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd/exp.h"

namespace stagecraft::cpu::STAGECRAFT_ISA {
namespace {

// Turns the logits into their gradient, and gives the loss.
float differentiate_logits(float* logits, std::int64_t vocab, std::int64_t target, float scale) {
  Vec peaks = splat(-INFINITY);
  for_each_vector(vocab,
                  [&](auto at) { peaks = larger(peaks, at.inside(at.get(logits), -INFINITY)); });
  const float peak = largest_of(peaks);
  const float target_gap = peak - logits[target];

  const double total = sum_along(vocab, [=](auto at) {
    const Vec weight = exp(at.get(logits) - peak);
    at.set(logits, weight);
    return weight;
  });
  const auto target_gradient = static_cast<float>(scale * (logits[target] / total - 1));
  const auto factor = static_cast<float>(scale / total);
  for_each_vector(vocab, [=](auto at) { at.set(logits, at.get(logits) * factor); });
  logits[target] = target_gradient;
  return static_cast<float>(std::log(total) + target_gap);
}

}  // namespace

template <>
void run(const CrossEntropy& op, const Context& context) {
  context.team.split(op.logits.rows, least_of_length(op.logits.cols), [&](const Share& rows) {
    for (std::int64_t row = rows.begin; row < rows.end; ++row) {
      float* logits = row_of(op.logits, row);
      const std::int64_t target = op.targets.as<std::int32_t>()[row];
      const bool masked = target < 0;
      floats(op.losses)[row] =
          masked ? 0 : differentiate_logits(logits, op.vocab, target, op.gradient_scale);
      const std::int64_t first_zero = masked ? 0 : op.vocab;
      std::memset(logits + first_zero, 0, (op.logits.cols - first_zero) * sizeof(float));
    }
  });
}

}  // namespace stagecraft::cpu::STAGECRAFT_ISA
