#include <algorithm>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/launch.cuh"

// A thread turns eight neighbouring pairs in a few heads of one row. It works out their sines and
// cosines itself, which costs less than the time that its loads take, and needs no table.
namespace stagecraft::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kHeadsPerThread = 4;

struct Rotation {
  std::uint64_t steps[kMaxRotaryHeadSize / 2];  // negated, to turn back
  std::int64_t rows;
  std::int64_t cols;
  int seq;
  int first_position;
  int heads;
  int pairs;  // in a head
};

struct Turns {
  Pack cosines;
  Pack sines;

  __device__ __forceinline__ void apply(int i, float& x, float& y) const {
    const float turned_x = x * cosines[i] - y * sines[i];
    y = y * cosines[i] + x * sines[i];
    x = turned_x;
  }
};

template <typename T>
__global__ void __launch_bounds__(kThreads) rotary(T* qkv, Rotation rotation) {
  const int pairs = rotation.pairs;
  const int packs = (pairs + kPack - 1) / kPack;
  const int first_pair = grid_column() % packs * kPack;
  const int first_head = grid_column() / packs * kHeadsPerThread;
  const int heads = min(kHeadsPerThread, rotation.heads - first_head);
  if (grid_row() >= rotation.rows || heads <= 0) return;
  T* first = qkv + grid_row() * rotation.cols + 2 * pairs * first_head + first_pair;

  const bool whole_packs = pairs % kPack == 0;
  Packed<T> held[kHeadsPerThread][2] = {};
#pragma unroll
  for (int head = 0; head < kHeadsPerThread; ++head) {
    if (!whole_packs || head >= heads) continue;
    held[head][0] = load_packed(first + 2 * pairs * head);
    held[head][1] = load_packed(first + 2 * pairs * head + pairs);
  }

  const std::uint64_t position = rotation.first_position + grid_row() % rotation.seq;
  Turns turns;
#pragma unroll
  for (int i = 0; i < kPack; ++i) {
    const auto angle = static_cast<std::int32_t>(rotation.steps[first_pair + i] * position >> 32);
    sincospif(static_cast<float>(angle) * 0x1p-31F, &turns.sines[i], &turns.cosines[i]);
  }

#pragma unroll
  for (int head = 0; head < kHeadsPerThread; ++head) {
    if (head >= heads) continue;
    T* xs = first + 2 * pairs * head;
    if (whole_packs) {
      Pack x = unpack(held[head][0]);
      Pack y = unpack(held[head][1]);
#pragma unroll
      for (int i = 0; i < kPack; ++i) turns.apply(i, x[i], y[i]);
      store_pack(xs, x);
      store_pack(xs + pairs, y);
      continue;
    }
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      if (first_pair + i >= pairs) continue;
      float x = load_element(xs + i);
      float y = load_element(xs + pairs + i);
      turns.apply(i, x, y);
      store_element(xs + i, x);
      store_element(xs + pairs + i, y);
    }
  }
}

}  // namespace

template <>
void enqueue(Context& context, const Rotary& op) {
  Rotation rotation{.steps = {},
                    .rows = op.qkv.rows,
                    .cols = op.qkv.cols,
                    .seq = static_cast<int>(op.seq),
                    .first_position = static_cast<int>(op.first_position),
                    .heads = static_cast<int>(op.heads),
                    .pairs = static_cast<int>(op.steps.size())};
  for (int pair = 0; pair < rotation.pairs; ++pair) {
    rotation.steps[pair] = op.turn == Rotary::Turn::back ? 0 - op.steps[pair] : op.steps[pair];
  }
  const std::int64_t across = ceil_div(rotation.pairs, kPack) * ceil_div(op.heads, kHeadsPerThread);
  const dim3 block = row_block(std::min<std::int64_t>(across, kWarp / 2), kThreads);
  const LaunchConfig config{.grid = {blocks_for(op.qkv.rows, block.y), blocks_for(across, block.x)},
                            .block = block,
                            .stream = context.stream()};
  with_element_type(op.qkv.dtype,
                    [&]<typename T>() { launch(rotary<T>, config, op.qkv.as<T>(), rotation); });
}

}  // namespace stagecraft::cuda
