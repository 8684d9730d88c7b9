#pragma once

#include <cstdint>
#include <string>

#include "kernels/cuda/attention/slices.h"
#include "kernels/cuda/fast_paths.h"
#include "kernels/device.h"

namespace stagecraft::cuda {

// A fast path's start-up check: the ops that it serves, on a small input.
struct Trial {
  Path path;
  DType dtype;
  HeadShape heads;
};

AttentionShape attention_shape_of(const Trial& trial);

// With this limit on the scores, the trial's attention has a slice for each key head of each
// sample.
std::int64_t score_bytes_of_a_key_head(const Trial& trial);

// Runs the trial through both, and says how their results differ; nothing if they agree. Blocks.
std::string disagreement(const Trial& trial, Ops& fast, Ops& plain, Device& device, Stream& stream);

}  // namespace stagecraft::cuda
