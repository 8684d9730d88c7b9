#include <algorithm>
#include <cfloat>
#include <cmath>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/launch.cuh"

namespace stagecraft::cuda {
namespace {

constexpr int kMaxThreads = 1024;
constexpr int kBatch = 4;                      // loads that a thread has in flight
constexpr int kReservedSharedBytes = 2 << 10;  // for the reductions, and the driver's own use

struct Rows {
  std::int64_t cols;
  int vocab;
  int cached_packs;  // the leading packs of a row that shared memory holds
};

// Padding becomes minus infinity, whatever it held.
template <typename T>
__device__ __forceinline__ Pack unpack_logits(const Packed<T>& packed, int pack, int vocab) {
  Pack logits = unpack(packed);
  const int real = vocab - pack * kPack;
  if (real < kPack) {
#pragma unroll
    for (int i = 0; i < kPack; ++i) logits[i] = i < real ? logits[i] : -INFINITY;
  }
  return logits;
}

__device__ __forceinline__ float exp_of(float x) { return ptx::exp2(x * kLog2E); }

// Each thread block takes one row. The first pass finds the softmax's maximum and sum together, and
// leaves the row in shared memory for the second pass, which writes the gradient. A thread reads
// back only what it stored itself. The part that does not fit in shared memory is the end of the
// row, which is still in the L2 cache.
template <typename T>
__global__ void __launch_bounds__(kMaxThreads)
    cross_entropy(T* logits, float* losses, const int* targets, Rows rows, float gradient_scale) {
  auto* cache = reinterpret_cast<Packed<T>*>(dynamic_shared());
  T* row = logits + blockIdx.x * rows.cols;
  const int packs = static_cast<int>(rows.cols / kPack);
  const int threads = blockDim.x;
  const int target = targets[blockIdx.x];
  if (target < 0) {
    for (int pack = threadIdx.x; pack < packs; pack += threads) store_pack(row + pack * kPack, {});
    if (threadIdx.x == 0) losses[blockIdx.x] = 0;
    return;
  }

  float own_max = -FLT_MAX;
  float own_sum = 0;
  for (int first = threadIdx.x; first < packs; first += kBatch * threads) {
    Packed<T> loaded[kBatch] = {};
#pragma unroll
    for (int b = 0; b < kBatch; ++b) {
      const int pack = first + b * threads;
      if (pack < packs) loaded[b] = load_packed(row + pack * kPack);
    }
#pragma unroll
    for (int b = 0; b < kBatch; ++b) {
      const int pack = first + b * threads;
      if (pack >= packs) continue;
      if (pack < rows.cached_packs) cache[pack] = loaded[b];
      const Pack values = unpack_logits(loaded[b], pack, rows.vocab);
      const float earlier_max = own_max;
#pragma unroll
      for (int i = 0; i < kPack; ++i) own_max = fmaxf(own_max, values[i]);
      own_sum *= exp_of(earlier_max - own_max);
#pragma unroll
      for (int i = 0; i < kPack; ++i) own_sum += exp_of(values[i] - own_max);
    }
  }
  const float row_max = reduce_row(own_max, Max{});
  const float row_sum = reduce_row(own_sum * exp_of(own_max - row_max), Plus{});

  const float scale = gradient_scale / row_sum;
  for (int pack = threadIdx.x; pack < packs; pack += threads) {
    const Packed<T> packed =
        pack < rows.cached_packs ? cache[pack] : load_packed(row + pack * kPack);
    const Pack values = unpack_logits(packed, pack, rows.vocab);
    Pack gradient;
#pragma unroll
    for (int i = 0; i < kPack; ++i) gradient[i] = scale * exp_of(values[i] - row_max);
    if (pack == target / kPack) {
      float chosen = 0;
#pragma unroll
      for (int i = 0; i < kPack; ++i) {
        const bool is_target = i == target % kPack;
        chosen += is_target ? values[i] : 0.0F;
        gradient[i] -= is_target ? gradient_scale : 0.0F;
      }
      losses[blockIdx.x] = logf(row_sum) + (row_max - chosen);
    }
    store_pack(row + pack * kPack, gradient);
  }
}

}  // namespace

template <>
void enqueue(Context& context, const CrossEntropy& op) {
  const std::int64_t packs = op.logits.cols / kPack;
  const std::int64_t pack_bytes = kPack * size_of(op.logits.dtype);
  const int shared_bytes = context.card().shared_bytes_per_block;
  const std::int64_t cached = std::min(packs, (shared_bytes - kReservedSharedBytes) / pack_bytes);
  // Where two rows fit on a multiprocessor, half-size thread blocks let one read while the other
  // writes.
  const bool two_fit = 2 * (cached * pack_bytes + kReservedSharedBytes) <= shared_bytes;
  const std::int64_t threads = std::min<std::int64_t>(round_up(ceil_div(packs, kBatch), kWarp),
                                                      two_fit ? kMaxThreads / 2 : kMaxThreads);
  const LaunchConfig config{.grid = static_cast<unsigned>(op.logits.rows),
                            .block = static_cast<unsigned>(threads),
                            .shared_bytes = static_cast<std::size_t>(cached * pack_bytes),
                            .stream = context.stream()};
  const Rows rows{op.logits.cols, static_cast<int>(op.vocab), static_cast<int>(cached)};
  with_element_type(op.logits.dtype, [&]<typename T>() {
    launch(cross_entropy<T>, config, op.logits.as<T>(), op.losses.as<float>(), op.targets.as<int>(),
           rows, op.gradient_scale);
  });
}

}  // namespace stagecraft::cuda
