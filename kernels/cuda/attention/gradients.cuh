#pragma once

#include <cstddef>

#include "kernels/cuda/attention/tiles.cuh"
#include "kernels/cuda/kernels.h"

// What the tensor-core backward passes share. Each is two kernels, one whose thread blocks own
// queries and one whose thread blocks own keys. Each kernel works out the scores for itself. That
// makes seven products in place of five, and in return every gradient has one writer and one order
// of summation, with no atomics and no fp32 copy of the queries' gradient.
namespace stagecraft::cuda::flash {

// Both buffers have a row for each tile of each head or sample, so the two kernels must use tiles
// of the same height.
struct Scratch {
  QueryTerms* terms;  // [samples heads, tiles tile_rows]
  float* partials;    // [samples tiles, qkv's columns], optional: each tile's column sums
  int tiles;          // of a sample
  int tile_rows;

  __device__ __forceinline__ QueryTerms* terms_of(Heads::Head head) const {
    return terms + std::int64_t{head.index} * tiles * tile_rows;
  }
};

// Eight lanes hold parts of each column. At each shuffle, two of them trade half of their columns,
// so that each ends with an eighth of the sums.
template <int kRows, int kCols>
__device__ __forceinline__ void leave_column_sums(float* to, Accumulator<kRows, kCols>& values) {
  constexpr int kLaneCols = Accumulator<kRows, kCols>::kLaneCols;
  float sums[kLaneCols] = {};
  values.for_each([&](int r, int c) { sums[c] += values(r, c); });
#pragma unroll
  for (int round = 1; round <= 3; ++round) {
    const int distance = kWarp >> round;
    const int kept = kLaneCols >> round;
    const bool upper = (lane() & distance) != 0;
#pragma unroll
    for (int c = 0; c < kLaneCols / 2; ++c) {
      if (c >= kept) continue;
      const float low = sums[c];
      const float high = sums[c + kept];
      sums[c] = (upper ? high : low) + shuffle_xor(upper ? low : high, distance);
    }
  }
#pragma unroll
  for (int c = 0; c < kLaneCols / 8; ++c)
    to[col_of(lane() / kQuad * (kLaneCols / 8) + c)] = sums[c];
}

// Writes a thread block's rows of one part of d_qkv, times `scale`, and their column sums. Rows
// past the sequence hold zeros. `staging` is the thread block's own tile, which is no longer
// needed.
template <int kHead>
struct GradientWriter {
  Bf16* d_qkv;
  Scratch scratch;
  Heads heads;
  BlockOrder::Work work;

  template <int kRows, int kBlockWarps>
  __device__ __forceinline__ void write(Part part, Accumulator<kRows, kHead>& gradient, float scale,
                                        SharedRow<kHead>* staging,
                                        float (&sums_by_warp)[kBlockWarps][kHead]) const {
    const Heads::Head head = heads[work.head];
    const HeadRows<Bf16> rows = heads.rows(d_qkv, part, head);
    gradient.for_each([&](int r, int c) { gradient(r, c) *= scale; });
    write_rows(rows, (work.tile * kBlockWarps + warp()) * kRows, heads.seq, gradient, staging);
    if (scratch.partials == nullptr) return;

    leave_column_sums(sums_by_warp[warp()], gradient);
    __syncthreads();
    static_assert(kHead <= kBlockWarps * kWarp);
    if (threadIdx.x >= kHead) return;
    float sum = 0;
#pragma unroll
    for (const auto& sums : sums_by_warp) sum += ptx::load_shared<float>(&sums[threadIdx.x]);
    const std::int64_t tile = std::int64_t{head.sample} * scratch.tiles + work.tile;
    scratch.partials[tile * rows.stride + heads.column_of(part, head) + threadIdx.x] = sum;
  }
};

// The four lanes that share a query in an accumulator compute its terms together. Past the sequence
// the terms are zero, as d_out is, so such a query adds nothing.
template <int kHead>
__device__ __forceinline__ QueryTerms terms_of(const BackwardTensors<Bf16>& tensors,
                                               const Heads& heads, Heads::Head head, int query) {
  // With no branch round them, the loads for all of a lane's queries start together.
  const int present = min(query, heads.seq - 1);
  QueryTerms terms{.log2_sum = heads.statistics(tensors.log_sum_exp, head)[present] * kLog2E};
#pragma unroll
  for (int first = 0; first < kHead; first += kQuad * kPack) {
    const int col = first + lane() % kQuad * kPack;
    const Pack out = load_pack(heads.rows(tensors.out, head)[present] + col);
    const Pack d_out = load_pack(heads.rows(tensors.d_out, head)[present] + col);
#pragma unroll
    for (int i = 0; i < kPack; ++i) terms.mean_d_p += out[i] * d_out[i];
  }
  terms.mean_d_p = reduce_lanes(terms.mean_d_p, kQuad, Plus{});
  return query < heads.seq ? terms : QueryTerms{};
}

// Computes the terms of the lane's queries, and also stores them for the keys' kernel.
template <int kHead, int kLaneRows>
__device__ __forceinline__ void make_terms(QueryTerms (&terms)[kLaneRows],
                                           const BackwardTensors<Bf16>& tensors,
                                           const Scratch& scratch, const Heads& heads,
                                           Heads::Head head, int warp_first) {
#pragma unroll
  for (int r = 0; r < kLaneRows; ++r) {
    terms[r] = terms_of<kHead>(tensors, heads, head, warp_first + row_of(r));
  }
#pragma unroll
  for (int r = 0; r < kLaneRows; ++r) {
    if (lane() % kQuad == 0) scratch.terms_of(head)[warp_first + row_of(r)] = terms[r];
  }
}

struct GradientKernel {
  void (*function)(BackwardTensors<Bf16>, Scratch, Heads, BlockOrder);
  std::size_t shared_bytes;
};

inline void enqueue_gradients(Context& context, const AttentionBackward& op, int block_rows,
                              unsigned threads, GradientKernel for_queries,
                              GradientKernel for_keys) {
  const Heads heads = heads_of(op);
  const BlockOrder query_order(heads, Part::query, block_rows);
  const BlockOrder key_order(heads, Part::key, block_rows);
  const std::int64_t tiles = std::int64_t{heads.samples} * query_order.tiles();
  const std::int64_t partials = tiles * op.d_qkv_sum.size();
  const std::int64_t terms = tiles * heads.count * block_rows;
  auto* workspace = context.workspace<float>(partials + 2 * terms);
  const Scratch scratch{reinterpret_cast<QueryTerms*>(workspace + partials),
                        op.d_qkv_sum ? workspace : nullptr, query_order.tiles(), block_rows};

  const auto run = [&](GradientKernel kernel, const BlockOrder& order) {
    launch(kernel.function, {order.blocks(), threads, kernel.shared_bytes, context.stream()},
           BackwardTensors<Bf16>(op), scratch, heads, order);
  };
  run(for_queries, query_order);
  run(for_keys, key_order);
  if (!op.d_qkv_sum) return;
  enqueue(context, FinishColumnSums{.sums = {op.d_qkv_sum.as<float>()},
                                    .partials = scratch.partials,
                                    .rows = tiles,
                                    .cols = op.d_qkv.cols});
}

}  // namespace stagecraft::cuda::flash
