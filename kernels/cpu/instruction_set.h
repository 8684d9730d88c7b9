#pragma once

#include <cstdint>
#include <variant>

#include "kernels/cpu/team.h"
#include "kernels/ops.h"

namespace stagecraft::cpu {

using AnyOp =
    std::variant<EmbeddingForward, EmbeddingBackward, LayerNormForward, LayerNormBackward,
                 LinearForward, LinearBackwardInput, LinearBackwardWeight, LinearGeluForward,
                 LinearGeluBackward, SwiGluForward, SwiGluBackward, Rotary, AttentionForward,
                 AttentionBackward, CrossEntropy, Add, Total, ColumnSums, BlockSquares, AdamW>;

// Who multiplies the linear layers' matrices.
enum class Products : std::uint8_t { blas, fused };

struct Context {
  Team& team;
  Products products;
};

// The ops, as compiled for one instruction set. The sources are the same for each, and are built
// once per set with STAGECRAFT_ISA naming its namespace.
struct InstructionSet {
  void (*run)(const AnyOp& op, const Context& context);
  std::int64_t (*scratch_floats)(const AnyOp& op);  // for each member of the team
};

namespace baseline {
extern const InstructionSet kOps;
}
namespace avx2 {
extern const InstructionSet kOps;
}
namespace avx512 {
extern const InstructionSet kOps;
}

}  // namespace stagecraft::cpu
