#pragma once

#include <cstdint>

#include "kernels/cpu/instruction_set.h"
#include "kernels/tensor.h"

// Each op, run to its end by the context's team. Shapes and types have been checked.
namespace stagecraft::cpu::STAGECRAFT_ISA {

// Waking a helper takes about as long as a pass over this many elements.
inline constexpr std::int64_t kLeastElements = 32768;

// The fewest rows, or columns, of this length that are worth a thread.
inline std::int64_t least_of_length(std::int64_t length) {
  return ceil_div(kLeastElements, length);
}

inline float* floats(const Tensor& tensor) { return tensor.as<float>(); }
inline float* row_of(const Tensor& tensor, std::int64_t row) {
  return floats(tensor) + row * tensor.cols;
}

void run(const EmbeddingForward& op, const Context& context);
void run(const EmbeddingBackward& op, const Context& context);
void run(const LayerNormForward& op, const Context& context);
void run(const LayerNormBackward& op, const Context& context);
void run(const LinearForward& op, const Context& context);
void run(const LinearBackwardInput& op, const Context& context);
void run(const LinearBackwardWeight& op, const Context& context);
void run(const LinearGeluForward& op, const Context& context);
void run(const LinearGeluBackward& op, const Context& context);
void run(const SwiGluForward& op, const Context& context);
void run(const SwiGluBackward& op, const Context& context);
void run(const Rotary& op, const Context& context);
void run(const AttentionForward& op, const Context& context);
void run(const AttentionBackward& op, const Context& context);
void run(const CrossEntropy& op, const Context& context);
void run(const Add& op, const Context& context);
void run(const Total& op, const Context& context);
void run(const ColumnSums& op, const Context& context);
void run(const BlockSquares& op, const Context& context);
void run(const AdamW& op, const Context& context);

// The scratch space of each thread, for the ops that need any.
std::int64_t scratch_floats(const LayerNormBackward& op);
std::int64_t scratch_floats(const LinearForward& op);
std::int64_t scratch_floats(const LinearBackwardInput& op);
std::int64_t scratch_floats(const LinearBackwardWeight& op);
std::int64_t scratch_floats(const LinearGeluForward& op);
std::int64_t scratch_floats(const LinearGeluBackward& op);
std::int64_t scratch_floats(const Rotary& op);
std::int64_t scratch_floats(const AttentionForward& op);
std::int64_t scratch_floats(const AttentionBackward& op);

}  // namespace stagecraft::cpu::STAGECRAFT_ISA
