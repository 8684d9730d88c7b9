#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "kernels/cuda/pack.cuh"

// Thread blocks whose x index runs along a row and whose y index runs over rows, and their
// reductions. The thread block's shape fixes the order of every sum.
namespace stagecraft::cuda {

inline constexpr int kWarp = 32;
inline constexpr unsigned kAllLanes = 0xffffffffU;

// The shape of a thread block of about `threads` threads, with at least `across` of them to a row.
// A row is either part of one warp or whole warps.
inline dim3 row_block(std::int64_t across, int threads) {
  const auto width = static_cast<unsigned>(
      across < kWarp ? std::bit_ceil(static_cast<unsigned>(across)) : round_up(across, kWarp));
  return {width, std::max(1U, threads / width)};
}

inline unsigned blocks_for(std::int64_t items, std::int64_t per_block) {
  return static_cast<unsigned>(ceil_div(items, per_block));
}

// The thread's position in the whole grid, along a row and over rows. The grid's x runs over rows,
// because y and z are limited to 65535 thread blocks.
__device__ __forceinline__ int grid_column() { return blockIdx.y * blockDim.x + threadIdx.x; }

__device__ __forceinline__ std::int64_t grid_row() {
  return std::int64_t{blockIdx.x} * blockDim.y + threadIdx.y;
}

struct Plus {
  template <typename T>
  __device__ __forceinline__ T operator()(T a, T b) const {
    return a + b;
  }
  __device__ __forceinline__ float2 operator()(float2 a, float2 b) const {
    return {a.x + b.x, a.y + b.y};
  }
};

struct Max {
  __device__ __forceinline__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

template <typename T>
__device__ __forceinline__ T shuffle_xor(T value, int distance) {
  return __shfl_xor_sync(kAllLanes, value, distance);
}

__device__ __forceinline__ float2 shuffle_xor(float2 value, int distance) {
  return {shuffle_xor(value.x, distance), shuffle_xor(value.y, distance)};
}

// Combines each aligned group of `lanes` lanes, a power of two. The whole warp calls it.
template <typename T, typename Combine>
__device__ __forceinline__ T reduce_lanes(T value, int lanes, Combine combine) {
#pragma unroll
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    if (distance < lanes) value = combine(value, shuffle_xor(value, distance));
  }
  return value;
}

// Combines along x, and gives every thread its row's result. The whole thread block calls it.
template <typename T, typename Combine>
__device__ __forceinline__ T reduce_row(T value, Combine combine) {
  value = reduce_lanes(value, blockDim.x, combine);
  const int warps = blockDim.x / kWarp;
  if (warps <= 1) return value;

  __shared__ T by_warp[kWarp];
  T* row = by_warp + threadIdx.y * warps;
  __syncthreads();  // An earlier call may still be reading.
  if (threadIdx.x % kWarp == 0) row[threadIdx.x / kWarp] = value;
  __syncthreads();
  value = row[0];
  for (int warp = 1; warp < warps; ++warp) value = combine(value, row[warp]);
  return value;
}

// Sums along y. The threads of row 0 get the result. The whole thread block calls it.
template <int kMaxThreads>
__device__ __forceinline__ Pack sum_over_rows(Pack sum) {
  alignas(16) __shared__ float by_thread[kMaxThreads][kPack];
  __syncthreads();  // An earlier call may still be reading.
  store_pack(by_thread[threadIdx.y * blockDim.x + threadIdx.x], sum);
  __syncthreads();
  if (threadIdx.y == 0) {
    for (int row = 1; row < blockDim.y; ++row) {
      sum += load_pack(by_thread[row * blockDim.x + threadIdx.x]);
    }
  }
  return sum;
}

}  // namespace stagecraft::cuda
