#pragma once

#include "kernels/ops.h"

// The shapes and types that kernels/ops.h asks of each op, checked once for both back ends.
// A breach throws std::logic_error; a sound op costs a few comparisons and no allocation.
namespace stagecraft {

void check(const EmbeddingForward& op);
void check(const EmbeddingBackward& op);
void check(const LayerNormForward& op);
void check(const LayerNormBackward& op);
void check(const LinearForward& op);
void check(const LinearBackwardInput& op);
void check(const LinearBackwardWeight& op);
void check(const LinearGeluForward& op);
void check(const LinearGeluBackward& op);
void check(const SwiGluForward& op);
void check(const SwiGluBackward& op);
void check(const Rotary& op);
void check(const AttentionForward& op);
void check(const AttentionBackward& op);
void check(const CrossEntropy& op);
void check(const Add& op);
void check(const Total& op);
void check(const ColumnSums& op);
void check(const BlockSquares& op);
void check(const AdamW& op);

}  // namespace stagecraft
