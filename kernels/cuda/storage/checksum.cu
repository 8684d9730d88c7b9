#include <numeric>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/device.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/storage/direct_file.h"

namespace stagecraft::cuda {
namespace {

constexpr int kThreads = 256;
constexpr unsigned kMostBlocks = 16;  // few, since it runs beside the layers' kernels
static_assert(kMostBlocks * sizeof(std::uint64_t) <= DirectFile::kScratchBytes);

// For a given position this maps words one to one, so changing any single word changes the sum. The
// constants are those of SplitMix64.
__device__ __forceinline__ std::uint64_t scrambled(unsigned low, unsigned high,
                                                   std::uint64_t place) {
  std::uint64_t word = (std::uint64_t{high} << 32 | low) + (place + 1) * 0x9e3779b97f4a7c15U;
  word = (word ^ word >> 30) * 0xbf58476d1ce4e5b9U;
  word = (word ^ word >> 27) * 0x94d049bb133111ebU;
  return word ^ word >> 31;
}

__global__ void __launch_bounds__(kThreads)
    checksum(std::uint64_t* partials, const uint4* data, std::int64_t vectors) {
  std::uint64_t sum = 0;
#pragma unroll 4
  for (std::int64_t i = blockIdx.x * kThreads + threadIdx.x; i < vectors;
       i += gridDim.x * kThreads) {
    const uint4 v = data[i];
    sum += scrambled(v.x, v.y, 2 * i) + scrambled(v.z, v.w, 2 * i + 1);
  }
  sum = reduce_row(sum, Plus{});
  if (threadIdx.x == 0) partials[blockIdx.x] = sum;
}

}  // namespace

std::uint64_t checksum_on_device(const std::byte* data, std::int64_t bytes, Stream& stream,
                                 std::byte* scratch) {
  const std::int64_t vectors = bytes / static_cast<std::int64_t>(sizeof(uint4));
  const unsigned blocks = std::min(blocks_for(vectors, kThreads), kMostBlocks);
  auto* partials = reinterpret_cast<std::uint64_t*>(scratch);  // kernels can write pinned memory
  launch(checksum, {.grid = blocks, .block = kThreads, .stream = native(stream)}, partials,
         reinterpret_cast<const uint4*>(data), vectors);
  stream.synchronize();
  return std::accumulate(partials, partials + blocks, std::uint64_t{0});
}

}  // namespace stagecraft::cuda
