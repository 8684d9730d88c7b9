#include "kernels/cuda/op_limits.h"

#include <fmt/core.h>

#include <cstdint>
#include <initializer_list>
#include <stdexcept>

#include "kernels/cuda/attention/kernels.h"
#include "kernels/cuda/kernels.h"
#include "kernels/device.h"

namespace stagecraft::cuda {
namespace {

using Tensors = std::initializer_list<Tensor>;

constexpr std::int64_t kVectorBytes = 16;

// An absent tensor passes these.
void expect_aligned(const char* op, Tensors tensors, std::int64_t boundary = kVectorBytes) {
  for (const Tensor& tensor : tensors) {
    if (reinterpret_cast<std::uintptr_t>(tensor.data) % boundary == 0) continue;
    throw std::logic_error(fmt::format(
        "{}: a tensor [{}, {}] starts at {}, but on CUDA must start on a multiple of {}", op,
        tensor.rows, tensor.cols, tensor.data, boundary));
  }
}

void expect_aligned_rows(const char* op, Tensors matrices, std::int64_t boundary = kVectorBytes) {
  expect_aligned(op, matrices, boundary);
  for (const Tensor& matrix : matrices) {
    if (matrix.cols % kCudaWidthMultiple == 0) continue;
    throw std::logic_error(
        fmt::format("{}: a tensor has {} columns, but on CUDA must have a multiple of {}", op,
                    matrix.cols, kCudaWidthMultiple));
  }
}

void expect_head_fits(std::int64_t size, std::int64_t most) {
  if (size <= most) return;
  throw std::invalid_argument(fmt::format(
      "the head size is {}, but on CUDA can be at most {}; use more heads", size, most));
}

}  // namespace

void check_limits(const EmbeddingForward& op) {
  expect_aligned_rows("EmbeddingForward", {op.out, op.token_table, op.position_table});
}

void check_limits(const EmbeddingBackward& op) {
  expect_aligned_rows("EmbeddingBackward", {op.d_out, op.d_token_table, op.d_position_table});
}

void check_limits(const LayerNormForward& op) {
  expect_aligned_rows("LayerNormForward", {op.out, op.x});
  expect_aligned("LayerNormForward", {op.stats, op.weight, op.bias});
  if (op.x.cols <= kMaxHidden) return;
  throw std::invalid_argument(
      fmt::format("the hidden size is {}, but on CUDA can be at most {}; choose a smaller one",
                  op.x.cols, kMaxHidden));
}

void check_limits(const LayerNormBackward& op) {
  expect_aligned_rows("LayerNormBackward", {op.d_x, op.d_out, op.x, op.d_residual});
  expect_aligned("LayerNormBackward",
                 {op.d_weight, op.d_bias, op.stats, op.weight, op.d_residual_sum});
}

void check_limits(const LinearForward& op) {
  expect_aligned_rows("LinearForward", {op.out, op.x, op.weight, op.residual}, kAlignment);
  expect_aligned("LinearForward", {op.bias}, kAlignment);
}

void check_limits(const LinearBackwardInput& op) {
  expect_aligned_rows("LinearBackwardInput", {op.d_x, op.d_out, op.weight}, kAlignment);
}

void check_limits(const LinearBackwardWeight& op) {
  expect_aligned_rows("LinearBackwardWeight", {op.d_weight, op.d_out, op.x}, kAlignment);
}

void check_limits(const LinearGeluForward& op) {
  expect_aligned_rows("LinearGeluForward", {op.out, op.pre, op.x, op.weight}, kAlignment);
  expect_aligned("LinearGeluForward", {op.bias}, kAlignment);
}

void check_limits(const LinearGeluBackward& op) {
  expect_aligned_rows("LinearGeluBackward", {op.d_pre, op.d_out, op.weight, op.pre}, kAlignment);
  expect_aligned("LinearGeluBackward", {op.d_pre_sum});
}

void check_limits(const SwiGluForward& op) {
  expect_aligned_rows("SwiGluForward", {op.out, op.gate_up});
}

void check_limits(const SwiGluBackward& op) {
  expect_aligned_rows("SwiGluBackward", {op.d_gate_up, op.d_out, op.gate_up});
}

void check_limits(const Rotary& op) {
  expect_aligned_rows("Rotary", {op.qkv});
  expect_head_fits(2 * std::ssize(op.steps), kMaxRotaryHeadSize);
}

void check_limits(const AttentionForward& op) {
  expect_aligned_rows("AttentionForward", {op.out, op.qkv});
  expect_aligned("AttentionForward", {op.log_sum_exp});
  expect_head_fits(op.out.cols / op.heads, kMaxHeadSize);
}

void check_limits(const AttentionBackward& op) {
  expect_aligned_rows("AttentionBackward", {op.d_qkv, op.d_out, op.qkv, op.out});
  expect_aligned("AttentionBackward", {op.d_qkv_sum, op.log_sum_exp});
  expect_head_fits(op.out.cols / op.heads, kMaxHeadSize);
}

void check_limits(const CrossEntropy& op) { expect_aligned_rows("CrossEntropy", {op.logits}); }

void check_limits(const ColumnSums& op) {
  expect_aligned_rows("ColumnSums", {op.x});
  expect_aligned("ColumnSums", {op.sums});
}

void check_limits(const BlockSquares& op) { expect_aligned("BlockSquares", {op.x}); }

void check_limits(const AdamW& op) {
  expect_aligned("AdamW", {op.master, op.working, op.first_moment, op.second_moment, op.gradient});
}

}  // namespace stagecraft::cuda
