#pragma once

#include <cstdint>

#include "kernels/cuda/context.h"
#include "kernels/ops.h"

// The launchers of the memory-bound kernels. They take ops that have been checked.
namespace stagecraft::cuda {

// The longest row that LayerNorm can hold in one block's registers.
inline constexpr std::int64_t kMaxHidden = 32768;
// The steps of its pairs travel among the kernel's arguments.
inline constexpr std::int64_t kMaxRotaryHeadSize = 512;

void enqueue(Context& context, const EmbeddingForward& op);
void enqueue(Context& context, const EmbeddingBackward& op);
void enqueue(Context& context, const LayerNormForward& op);
void enqueue(Context& context, const LayerNormBackward& op);
void enqueue(Context& context, const SwiGluForward& op);
void enqueue(Context& context, const SwiGluBackward& op);
void enqueue(Context& context, const Rotary& op);
void enqueue(Context& context, const CrossEntropy& op);
void enqueue(Context& context, const Add& op);
void enqueue(Context& context, const Total& op);
void enqueue(Context& context, const BlockSquares& op);
void enqueue(Context& context, const AdamW& op);

// What follows a matrix product that has no epilogue: x += bias, then activated = gelu(x).
struct BiasGelu {
  Tensor x;          // [N, O], in place
  Tensor bias;       // [O], optional
  Tensor activated;  // [N, O], optional, a result
};

struct GeluBackward {
  Tensor gradient;  // [N, O]; in place, times gelu'(pre)
  Tensor sums;      // fp32 [O]: the column sums of the result
  Tensor pre;       // [N, O]
};

// The second half of every column sum: each block of an earlier kernel has left one row.
struct FinishColumnSums {
  static constexpr int kMaxResults = 3;

  float* sums[kMaxResults];  // [cols] each; those not wanted are null, and come last
  const float* partials;     // [results, rows, cols]
  std::int64_t rows;
  std::int64_t cols;
};

void enqueue(Context& context, const BiasGelu& op);
void enqueue(Context& context, const GeluBackward& op);
void enqueue(Context& context, const ColumnSums& op);
void enqueue(Context& context, const FinishColumnSums& op);

}  // namespace stagecraft::cuda
