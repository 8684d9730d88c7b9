#include "kernels/cuda/attention/slices.h"

#include <algorithm>

namespace stagecraft::cuda {
namespace {

// The shortest length that covers `total` in as few runs as a length of `most` does.
std::int64_t run_length(std::int64_t total, std::int64_t most) {
  return ceil_div(total, ceil_div(total, most));
}

}  // namespace

// cuDNN pads the queries and the keys to its tiles.
std::int64_t AttentionShape::score_bytes() const {
  return samples * heads() * round_up(seq, 64) * round_up(seq, 128) * size_of(DType::bf16);
}

std::vector<AttentionSlice> slices_of(const AttentionShape& whole, std::int64_t score_bytes) {
  const std::int64_t fitting_key_heads =
      score_bytes / (whole.score_bytes() / (whole.samples * whole.key_heads));
  if (fitting_key_heads == 0) return {};
  const std::int64_t key_heads = run_length(whole.key_heads, fitting_key_heads);
  const std::int64_t samples =
      run_length(whole.samples, std::max<std::int64_t>(fitting_key_heads / whole.key_heads, 1));

  std::vector<AttentionSlice> slices;
  for (std::int64_t sample = 0; sample < whole.samples; sample += samples) {
    for (std::int64_t key_head = 0; key_head < whole.key_heads; key_head += key_heads) {
      AttentionShape shape = whole;
      shape.samples = std::min(samples, whole.samples - sample);
      shape.key_heads = std::min(key_heads, whole.key_heads - key_head);
      slices.push_back({shape, sample, key_head});
    }
  }
  return slices;
}

}  // namespace stagecraft::cuda
