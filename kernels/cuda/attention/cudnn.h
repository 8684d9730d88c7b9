#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "kernels/cuda/attention/slices.h"
#include "kernels/cuda/context.h"
#include "kernels/cuda/fast_paths.h"
#include "kernels/ops.h"

namespace stagecraft::cuda {

// cuDNN's fused attention. Each shape is planned at its first use.
class CudnnAttention {
 public:
  virtual ~CudnnAttention() = default;

  // These enqueue nothing where they refuse.
  virtual Refusal try_enqueue(const AttentionForward& op) = 0;
  // Leaves out d_qkv_sum.
  virtual Refusal try_enqueue(const AttentionBackward& op, Slicing slicing) = 0;
};

constexpr bool cudnn_accepts(DType dtype, std::int64_t head_size) {
  return dtype == DType::bf16 && head_size % 8 == 0 && head_size <= 128;
}

// Offers a backward pass to cuDNN through `try_enqueue(Slicing)`, and says how it was taken, if at
// all. cuDNN calls its linear workspace the slower way, so slices come first.
template <typename TryEnqueue>
std::optional<Slicing> offer_backward(FastPaths& paths, const AttentionShape& whole,
                                      const OpsOptions& options, const TryEnqueue& try_enqueue) {
  const bool too_many_scores =
      !options.nondeterministic && whole.score_bytes() > options.score_bytes;
  bool sliced = false;
  const bool taken = paths.take(Path::cudnn_attention, [&] {
    sliced = too_many_scores &&
             paths.take(Path::cudnn_slices, [&] { return try_enqueue(Slicing::sliced); });
    return sliced ? Refusal{} : try_enqueue(Slicing::whole);
  });
  if (!taken) return std::nullopt;
  return sliced ? Slicing::sliced : Slicing::whole;
}

// Empty where the program has cuDNN.
Refusal why_no_cudnn();
inline bool has_cudnn() { return why_no_cudnn().empty(); }

// Call it before cuDNN builds a plan. `open_cudnn` does.
void prepare_cudnn_library();

std::unique_ptr<CudnnAttention> open_cudnn(Context& context, const OpsOptions& options);

}  // namespace stagecraft::cuda
