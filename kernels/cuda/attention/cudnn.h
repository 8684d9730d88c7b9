#pragma once

#include <cstdint>
#include <memory>

#include "kernels/cuda/context.h"
#include "kernels/cuda/fast_paths.h"
#include "kernels/ops.h"

namespace stagecraft::cuda {

enum class Slicing : std::uint8_t { whole, sliced };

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

// False where the stub is linked, for want of cuDNN or of its frontend's headers.
bool has_cudnn();
inline constexpr Refusal kNoCudnn =
    "this build has no cuDNN; run launch/install-cuda.sh, and build again";

std::unique_ptr<CudnnAttention> open_cudnn(Context& context, const OpsOptions& options);

}  // namespace stagecraft::cuda
