#pragma once

#include "kernels/ops.h"

// What CUDA asks of an op beyond kernels/checks.h: widths, alignment, and the kernels' own limits.
// A misaligned access would otherwise end the process, some time later and without a name.
namespace stagecraft::cuda {

void check_limits(const EmbeddingForward& op);
void check_limits(const EmbeddingBackward& op);
void check_limits(const LayerNormForward& op);
void check_limits(const LayerNormBackward& op);
void check_limits(const LinearForward& op);
void check_limits(const LinearBackwardInput& op);
void check_limits(const LinearBackwardWeight& op);
void check_limits(const LinearGeluForward& op);
void check_limits(const LinearGeluBackward& op);
void check_limits(const SwiGluForward& op);
void check_limits(const SwiGluBackward& op);
void check_limits(const Rotary& op);
void check_limits(const AttentionForward& op);
void check_limits(const AttentionBackward& op);
void check_limits(const CrossEntropy& op);
void check_limits(const ColumnSums& op);
void check_limits(const BlockSquares& op);
void check_limits(const AdamW& op);
inline void check_limits(const Add& /*op*/) {}
inline void check_limits(const Total& /*op*/) {}

}  // namespace stagecraft::cuda
