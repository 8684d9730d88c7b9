#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "kernels/tensor.h"

// The arithmetic of training, as both back ends provide it.
//
// Shapes: N tokens (whole samples of T each), hidden size C, H heads, vocabulary V. A linear layer
// maps I columns to O, with its weight stored [O, I]. A tensor is in the compute type (fp32 or
// bf16) unless its comment names one. Results are overwritten unless marked +=, and never overlap
// an input unless marked "in place". `d_x` is the gradient of the loss by `x`.
//
// An op's result depends on its inputs' values and shapes alone: never on addresses or timing.
// On CUDA, C, I and O are multiples of kCudaWidthMultiple, the operands of a linear op start on a
// 256-byte boundary, and other tensors on a 16-byte one; ids, losses and scalars may be anywhere.
namespace stagecraft {

inline constexpr std::int64_t kCudaWidthMultiple = 8;

// A norm tile is a run of this many gradient elements whose squares are summed together. Summing by
// tiles makes the gradient norm independent of which rank holds which tile.
inline constexpr std::int64_t kNormTile = 16384;

struct EmbeddingForward {
  Tensor out;             // [N, C]
  Tensor tokens;          // int32 [N]
  Tensor token_table;     // [at least V, C]
  Tensor position_table;  // [at least T, C], optional
  std::int64_t seq;
};

struct EmbeddingBackward {
  Tensor d_token_table;     // fp32, +=
  Tensor d_position_table;  // fp32, +=, optional
  Tensor d_out;             // [N, C]
  Tensor tokens;            // int32 [N]
  Tensor order;             // int32 [N]: the positions, stably sorted by token; avoids atomics
  std::int64_t seq;
  std::int64_t padding_token = -1;  // its row of the table gets no gradient
};

// RMSNorm is LayerNorm with the mean taken as 0, and with no bias.
enum class Norm : std::uint8_t { layer, rms };

struct LayerNormForward {
  Tensor out;     // [N, C]
  Tensor stats;   // fp32 [N, 2]: mean, and 1 / sqrt(variance + epsilon)
  Tensor x;       // [N, C]
  Tensor weight;  // [C]
  Tensor bias;    // [C], absent in RMSNorm
  float epsilon;
  Norm norm = Norm::layer;
};

struct LayerNormBackward {
  Tensor d_x;       // [N, C]
  Tensor d_weight;  // fp32 [C]
  Tensor d_bias;    // fp32 [C], absent in RMSNorm
  Tensor d_out;     // [N, C]
  Tensor x;
  Tensor stats;
  Tensor weight;
  // Optional: the gradient of the residual connection round the half-block, which is added to d_x.
  // LayerNorm then also returns its column sums, which are the gradient of the half-block's last
  // bias.
  Tensor d_residual;      // [N, C]
  Tensor d_residual_sum;  // fp32 [C], an optional result
  Norm norm = Norm::layer;
};

// out = x weight^T + bias + residual
struct LinearForward {
  Tensor out;       // [N, O]
  Tensor x;         // [N, I]
  Tensor weight;    // [O, I]
  Tensor bias;      // [O], optional
  Tensor residual;  // [N, O], optional
};

// d_x = d_out weight
struct LinearBackwardInput {
  Tensor d_x;     // [N, I]
  Tensor d_out;   // [N, O]
  Tensor weight;  // [O, I]
};

// d_weight += d_out^T x
struct LinearBackwardWeight {
  Tensor d_weight;  // fp32 [O, I]
  Tensor d_out;     // [N, O]
  Tensor x;         // [N, I]
};

// pre = x weight^T + bias, and out = gelu(pre) in the tanh form.
struct LinearGeluForward {
  Tensor out;     // [N, O]
  Tensor pre;     // [N, O], a result
  Tensor x;       // [N, I]
  Tensor weight;  // [O, I]
  Tensor bias;    // [O], optional
  // Set during recomputation if `pre` already holds this op's result. The back end then skips the
  // product, provided that `out` gets the same bits without it.
  bool again = false;
};

// Back through the linear layer that follows a GELU, then through the GELU:
// d_pre = (d_out weight) gelu'(pre).
struct LinearGeluBackward {
  Tensor d_pre;      // [N, I]
  Tensor d_pre_sum;  // fp32 [I], optional: the column sums of d_pre, its bias's gradient
  Tensor d_out;      // [N, O]
  Tensor weight;     // [O, I]
  Tensor pre;        // [N, I]
};

// out = silu(gate) up, where silu(x) = x sigmoid(x).
struct SwiGluForward {
  Tensor out;      // [N, I]
  Tensor gate_up;  // [N, 2I]: all of the gate, then all of `up`
};

struct SwiGluBackward {
  Tensor d_gate_up;  // [N, 2I]
  Tensor d_out;      // [N, I]
  Tensor gate_up;
};

// Rotary position embedding. In a head of size D, elements j and j + D / 2 are a point in a plane,
// which position p rotates by the angle p * steps[j]. Turn::back rotates a gradient the other way.
struct Rotary {
  enum class Turn : std::uint8_t { forward, back };

  Tensor qkv;  // [N, at least heads D], in place
  // [D / 2], in host memory that outlives the op. The unit is 2^-64 of a circle, so the product
  // with a position wraps round exactly, and far positions lose no precision.
  std::span<const std::uint64_t> steps;
  std::int64_t heads;  // how many leading heads are rotated: those of Q and of K
  std::int64_t seq;
  std::int64_t first_position = 0;
  Turn turn = Turn::forward;
};

// Causal attention over H heads of size D, with scores scaled by 1 / sqrt(D). Every `group`
// neighbouring query heads share one head of keys and values, so there are K = H / group of those.
struct AttentionForward {
  Tensor out;          // [N, H D]
  Tensor log_sum_exp;  // fp32 [N / T * H, T], a result: of each query's scaled scores, base e
  Tensor qkv;          // [N, (H + 2K) D]: all of Q, then K, then V, with heads contiguous in each
  std::int64_t seq;
  std::int64_t heads;
  std::int64_t group = 1;
  // For generating text from one sample: the first `past` positions supply keys and values but no
  // queries. `out` has no rows for them, and log_sum_exp is absent.
  std::int64_t past = 0;
};

struct AttentionBackward {
  Tensor d_qkv;
  Tensor d_qkv_sum;  // fp32, optional: the column sums of d_qkv, which are its bias's gradient
  Tensor d_out;
  Tensor qkv;
  Tensor out;
  Tensor log_sum_exp;
  std::int64_t seq;
  std::int64_t heads;
  std::int64_t group = 1;
};

// Columns from `vocab` on are padding: they stay out of the softmax, and their gradient is zero.
// A row whose target is negative has no loss and no gradient.
struct CrossEntropy {
  Tensor logits;   // [N, at least V]; in place, becomes gradient_scale (softmax - one-hot)
  Tensor losses;   // fp32 [N], a result
  Tensor targets;  // int32 [N]
  std::int64_t vocab;
  float gradient_scale;
};

// out = a + b. All three are fp32 and of one size, and `out` may be `a` or `b`.
struct Add {
  Tensor out;
  Tensor a;
  Tensor b;
};

// The sum of all elements, taken in float64 and rounded once.
struct Total {
  Tensor out;  // fp32 [1]
  Tensor x;    // fp32
};

// The gradient of a bias, where no other op gives it as a by-product.
struct ColumnSums {
  Tensor sums;  // fp32 [O]
  Tensor x;     // [N, O]
};

struct TileSquares {
  Tensor out;  // fp32 [ceil(size / kNormTile)]: each norm tile's sum of squares
  Tensor x;    // fp32
};

// PyTorch's AdamW after its clip_grad_norm_. The norm is read on the device, so the host need not
// wait for it. Where it is not finite, the master weights and the moments stay as they are. Sizes
// are multiples of 8.
//
// Without `squared_norm`, the op is a speculative update: it writes only `working`, with the bits
// that a real update would give if it did not clip the gradients.
struct AdamW {
  Tensor master;         // fp32, in place
  Tensor working;        // bf16 or fp32, optional: a copy of the resulting master weights
  Tensor first_moment;   // fp32, in place
  Tensor second_moment;  // fp32, in place
  Tensor gradient;       // fp32
  Tensor squared_norm;   // fp32 [1], of all the model's gradients; optional
  std::int64_t decayed;  // weight decay applies to this many leading elements
  std::int64_t step;     // from 1
  double lr;
  double beta1;
  double beta2;
  double epsilon;
  double weight_decay;
  double max_norm;  // gradients are scaled by min(1, max_norm / (norm + 1e-6)); 0 is off
};

// The list of ops. The checks and both back ends dispatch over it, so an op that lacks its rules or
// one of its kernels does not build. docs/kernels.md says how to add one.
using AnyOp =
    std::variant<EmbeddingForward, EmbeddingBackward, LayerNormForward, LayerNormBackward,
                 LinearForward, LinearBackwardInput, LinearBackwardWeight, LinearGeluForward,
                 LinearGeluBackward, SwiGluForward, SwiGluBackward, Rotary, AttentionForward,
                 AttentionBackward, CrossEntropy, Add, Total, ColumnSums, TileSquares, AdamW>;

struct HeadShape {
  std::int64_t size;
  std::int64_t group = 1;  // as in AttentionForward
};

struct OpsOptions {
  // Lets a back end take paths whose bits differ from run to run.
  bool nondeterministic = false;
  // How many of a GPU's multiprocessors the ops leave to NCCL. By default it follows the card.
  std::optional<int> sm_margin;
  // The most that one call of cuDNN's deterministic backward pass may store of the scores.
  std::int64_t score_bytes = 1 << 30;
};

// A faster way to run an op, which has a plain way to fall back on.
struct FastPath {
  std::string name;  // such as "tensor-core-attention"
  bool enabled = true;
  std::string failure;                 // why its self-check switched it off
  std::int64_t uses = 0;               // calls that took it, not counting the self-check
  std::vector<std::string> fallbacks;  // why other calls did not take it, each reason once
};

// The names of the kernels that served the latest call of each pass; empty before the first call.
struct AttentionKernels {
  std::string_view forward;
  std::string_view backward;
};

// Enqueues ops on the stream that it was made for, which must outlive it. Wrong shapes or types
// throw std::logic_error at the call.
class Ops {
 public:
  virtual ~Ops() = default;

  virtual void run(const AnyOp& op) = 0;

  // The first call with a new shape may build a plan and grow the workspace, which blocks the host.
  // After `freeze`, such a call throws instead. Add, Total, TileSquares and AdamW never need a plan
  // or workspace.
  virtual void freeze() = 0;
  virtual std::int64_t workspace_bytes() const = 0;

  // Runs the self-checks: each enabled fast path that serves this dtype and head shape is compared
  // with the plain path on a small input, and is switched off if it fails. This blocks the host.
  virtual void check_fast_paths(DType /*dtype*/, HeadShape /*heads*/) {}
  // Every path that the back end has, in a fixed order.
  virtual std::vector<FastPath> fast_paths() const { return {}; }
  virtual void enable_fast_path(std::string_view /*name*/) {}
  virtual void disable_fast_path(std::string_view /*name*/) {}
  // Empty on a back end that has only one kind of attention kernel.
  virtual AttentionKernels attention_kernels() const { return {}; }
};

}  // namespace stagecraft
