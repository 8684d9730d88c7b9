#include "kernels/checks.h"

#include <fmt/core.h>

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <variant>

namespace stagecraft {
namespace {

constexpr std::int64_t kAdamWMultiple = 8;

std::string describe(const Tensor& tensor) {
  if (!tensor) return "absent";
  return fmt::format("{} [{}, {}]", name_of(tensor.dtype), tensor.rows, tensor.cols);
}

// Checks the operands of one op, whose name starts every message.
class Rules {
 public:
  Rules(std::string_view op, const Limits& limits) : op_(op), limits_(limits) {}

  // The same rules with the stricter alignment of a matrix product's operands.
  Rules for_product() const {
    Rules stricter = *this;
    stricter.limits_.alignment = limits_.linear_alignment;
    return stricter;
  }

  // Checks the matrix that sets the op's compute type, and returns that type.
  DType leading(std::string_view name, const Tensor& tensor) const {
    if (!tensor || tensor.dtype == DType::int32 || tensor.rows < 1 || tensor.cols < 1) {
      fail(name, describe(tensor), "fp32 or bf16, and not empty");
    }
    if (limits_.fp32_only && tensor.dtype != DType::fp32) {
      throw std::logic_error("the CPU computes in fp32, not bf16");
    }
    aligned_rows(name, tensor);
    return tensor.dtype;
  }

  void matrix(std::string_view name, const Tensor& tensor, DType dtype, std::int64_t rows,
              std::int64_t cols) const {
    if (!tensor || tensor.dtype != dtype || tensor.rows != rows || tensor.cols != cols) {
      fail(name, describe(tensor), fmt::format("{} [{}, {}]", name_of(dtype), rows, cols));
    }
    aligned_rows(name, tensor);
  }

  void like(std::string_view name, const Tensor& tensor, const Tensor& model) const {
    matrix(name, tensor, model.dtype, model.rows, model.cols);
  }

  void table(std::string_view name, const Tensor& tensor, DType dtype, std::int64_t least_rows,
             std::int64_t cols) const {
    if (!tensor || tensor.dtype != dtype || tensor.rows < least_rows || tensor.cols != cols) {
      fail(name, describe(tensor),
           fmt::format("{} [at least {}, {}]", name_of(dtype), least_rows, cols));
    }
    aligned_rows(name, tensor);
  }

  // The tensor has `size` elements in any arrangement, and may start at any address.
  void scalars(std::string_view name, const Tensor& tensor, DType dtype, std::int64_t size) const {
    if (!tensor || tensor.dtype != dtype || tensor.size() != size) {
      fail(name, describe(tensor), fmt::format("{} [{}]", name_of(dtype), size));
    }
  }

  // As `scalars`, for a tensor that kernels move several elements at a time.
  void vector(std::string_view name, const Tensor& tensor, DType dtype, std::int64_t size) const {
    scalars(name, tensor, dtype, size);
    aligned(name, tensor);
  }

  void absent(std::string_view name, const Tensor& tensor) const {
    if (tensor) fail(name, describe(tensor), "absent");
  }

  void divisor(std::string_view name, std::int64_t value, std::int64_t whole) const {
    if (value < 1 || whole % value != 0) fail(name, value, fmt::format("a divisor of {}", whole));
  }

  void multiple(std::string_view name, std::int64_t value, std::int64_t factor) const {
    if (value % factor != 0) fail(name, value, fmt::format("a multiple of {}", factor));
  }

  void range(std::string_view name, std::int64_t value, std::int64_t least,
             std::int64_t most) const {
    if (value < least || value > most) fail(name, value, fmt::format("from {} to {}", least, most));
  }

 private:
  void aligned(std::string_view name, const Tensor& tensor) const {
    if (reinterpret_cast<std::uintptr_t>(tensor.data) % limits_.alignment == 0) return;
    fail(name, fmt::format("at {}", tensor.data),
         fmt::format("at a multiple of {} on CUDA", limits_.alignment));
  }

  void aligned_rows(std::string_view name, const Tensor& tensor) const {
    aligned(name, tensor);
    if (tensor.cols % limits_.width_multiple == 0) return;
    throw std::logic_error(
        fmt::format("{}: {} has {} columns, but on CUDA must have a multiple of {}", op_, name,
                    tensor.cols, limits_.width_multiple));
  }

  [[noreturn]] void fail(std::string_view name, const auto& is, std::string_view rule) const {
    throw std::logic_error(fmt::format("{}: {} is {}, but must be {}", op_, name, is, rule));
  }

  std::string_view op_;
  Limits limits_;
};

// A size of the model is the user's choice, so exceeding a limit is bad input and not a bug.
void check_model_size(std::string_view name, std::int64_t size, std::int64_t most,
                      std::string_view remedy) {
  if (size <= most) return;
  throw std::invalid_argument(
      fmt::format("the {} is {}, but on CUDA can be at most {}; {}", name, size, most, remedy));
}

template <typename Op>
void check_linear_forward(const Rules& rules, const Op& op) {
  const DType dtype = rules.leading("x", op.x);
  rules.table("weight", op.weight, dtype, 1, op.x.cols);
  rules.matrix("out", op.out, dtype, op.x.rows, op.weight.rows);
}

template <typename Op>
void check_attention(const Rules& rules, const Op& op, const Limits& limits,
                     std::int64_t past = 0) {
  const DType dtype = rules.leading("out", op.out);
  rules.divisor("heads", op.heads, op.out.cols);
  rules.divisor("group", op.group, op.heads);
  rules.matrix("qkv", op.qkv, dtype, past + op.out.rows, op.out.cols + 2 * op.out.cols / op.group);
  rules.divisor("seq", op.seq, op.qkv.rows);
  check_model_size("head size", op.out.cols / op.heads, limits.max_head_size, "use more heads");
  if (past == 0) {
    rules.vector("log_sum_exp", op.log_sum_exp, DType::fp32, op.out.rows * op.heads);
  } else {
    rules.range("past", past, 0, op.seq - 1);
    rules.range("seq", op.seq, op.qkv.rows, op.qkv.rows);
    rules.absent("log_sum_exp", op.log_sum_exp);
  }
}

void check_op(const EmbeddingForward& op, const Limits& limits) {
  const Rules rules("EmbeddingForward", limits);
  const DType dtype = rules.leading("out", op.out);
  rules.divisor("seq", op.seq, op.out.rows);
  rules.scalars("tokens", op.tokens, DType::int32, op.out.rows);
  rules.table("token_table", op.token_table, dtype, 1, op.out.cols);
  if (op.position_table)
    rules.table("position_table", op.position_table, dtype, op.seq, op.out.cols);
}

void check_op(const EmbeddingBackward& op, const Limits& limits) {
  const Rules rules("EmbeddingBackward", limits);
  rules.leading("d_out", op.d_out);
  rules.divisor("seq", op.seq, op.d_out.rows);
  rules.scalars("tokens", op.tokens, DType::int32, op.d_out.rows);
  rules.scalars("order", op.order, DType::int32, op.d_out.rows);
  rules.table("d_token_table", op.d_token_table, DType::fp32, 1, op.d_out.cols);
  if (!op.d_position_table) return;
  rules.table("d_position_table", op.d_position_table, DType::fp32, op.seq, op.d_out.cols);
}

void check_op(const LayerNormForward& op, const Limits& limits) {
  const Rules rules("LayerNormForward", limits);
  const DType dtype = rules.leading("x", op.x);
  rules.like("out", op.out, op.x);
  rules.vector("stats", op.stats, DType::fp32, 2 * op.x.rows);
  rules.vector("weight", op.weight, dtype, op.x.cols);
  check_model_size("hidden size", op.x.cols, limits.max_hidden, "choose a smaller one");
  if (op.norm == Norm::rms) return rules.absent("bias", op.bias);
  rules.vector("bias", op.bias, dtype, op.x.cols);
}

void check_op(const LayerNormBackward& op, const Limits& limits) {
  const Rules rules("LayerNormBackward", limits);
  const DType dtype = rules.leading("x", op.x);
  rules.like("d_x", op.d_x, op.x);
  rules.like("d_out", op.d_out, op.x);
  rules.vector("d_weight", op.d_weight, DType::fp32, op.x.cols);
  rules.vector("stats", op.stats, DType::fp32, 2 * op.x.rows);
  rules.vector("weight", op.weight, dtype, op.x.cols);
  if (op.d_residual || op.d_residual_sum) rules.like("d_residual", op.d_residual, op.x);
  if (op.norm == Norm::rms) {
    rules.absent("d_bias", op.d_bias);
    rules.absent("d_residual_sum", op.d_residual_sum);
    return;
  }
  rules.vector("d_bias", op.d_bias, DType::fp32, op.x.cols);
  if (op.d_residual_sum) rules.vector("d_residual_sum", op.d_residual_sum, DType::fp32, op.x.cols);
}

void check_op(const LinearForward& op, const Limits& limits) {
  const Rules rules = Rules("LinearForward", limits).for_product();
  check_linear_forward(rules, op);
  if (op.bias) rules.vector("bias", op.bias, op.out.dtype, op.out.cols);
  if (op.residual) rules.like("residual", op.residual, op.out);
}

void check_op(const LinearBackwardInput& op, const Limits& limits) {
  const Rules rules = Rules("LinearBackwardInput", limits).for_product();
  const DType dtype = rules.leading("weight", op.weight);
  rules.table("d_out", op.d_out, dtype, 1, op.weight.rows);
  rules.matrix("d_x", op.d_x, dtype, op.d_out.rows, op.weight.cols);
}

void check_op(const LinearBackwardWeight& op, const Limits& limits) {
  const Rules rules = Rules("LinearBackwardWeight", limits).for_product();
  const DType dtype = rules.leading("x", op.x);
  rules.leading("d_out", op.d_out);
  rules.matrix("d_out", op.d_out, dtype, op.x.rows, op.d_out.cols);
  rules.matrix("d_weight", op.d_weight, DType::fp32, op.d_out.cols, op.x.cols);
}

void check_op(const LinearGeluForward& op, const Limits& limits) {
  const Rules rules = Rules("LinearGeluForward", limits).for_product();
  check_linear_forward(rules, op);
  if (op.bias) rules.vector("bias", op.bias, op.out.dtype, op.out.cols);
  rules.like("pre", op.pre, op.out);
}

void check_op(const LinearGeluBackward& op, const Limits& limits) {
  const Rules rules("LinearGeluBackward", limits);
  const Rules product = rules.for_product();
  const DType dtype = product.leading("weight", op.weight);
  product.table("d_out", op.d_out, dtype, 1, op.weight.rows);
  product.matrix("pre", op.pre, dtype, op.d_out.rows, op.weight.cols);
  product.like("d_pre", op.d_pre, op.pre);
  if (op.d_pre_sum) rules.vector("d_pre_sum", op.d_pre_sum, DType::fp32, op.pre.cols);
}

void check_op(const SwiGluForward& op, const Limits& limits) {
  const Rules rules("SwiGluForward", limits);
  const DType dtype = rules.leading("out", op.out);
  rules.matrix("gate_up", op.gate_up, dtype, op.out.rows, 2 * op.out.cols);
}

void check_op(const SwiGluBackward& op, const Limits& limits) {
  const Rules rules("SwiGluBackward", limits);
  const DType dtype = rules.leading("d_out", op.d_out);
  rules.matrix("gate_up", op.gate_up, dtype, op.d_out.rows, 2 * op.d_out.cols);
  rules.like("d_gate_up", op.d_gate_up, op.gate_up);
}

void check_op(const Rotary& op, const Limits& limits) {
  const Rules rules("Rotary", limits);
  rules.leading("qkv", op.qkv);
  rules.divisor("seq", op.seq, op.qkv.rows);
  rules.range("the number of steps", std::ssize(op.steps), 1, op.qkv.cols / 2);
  rules.range("heads", op.heads, 1, op.qkv.cols / (2 * std::ssize(op.steps)));
  rules.range("first_position", op.first_position, 0, INT32_MAX);
  check_model_size("head size", 2 * std::ssize(op.steps), limits.max_rotary_head_size,
                   "use more heads");
}

void check_op(const AttentionForward& op, const Limits& limits) {
  check_attention(Rules("AttentionForward", limits), op, limits, op.past);
}

void check_op(const AttentionBackward& op, const Limits& limits) {
  const Rules rules("AttentionBackward", limits);
  check_attention(rules, op, limits);
  rules.like("d_out", op.d_out, op.out);
  rules.like("d_qkv", op.d_qkv, op.qkv);
  if (op.d_qkv_sum) rules.vector("d_qkv_sum", op.d_qkv_sum, DType::fp32, op.qkv.cols);
}

void check_op(const CrossEntropy& op, const Limits& limits) {
  const Rules rules("CrossEntropy", limits);
  rules.leading("logits", op.logits);
  rules.range("vocab", op.vocab, 1, op.logits.cols);
  rules.scalars("losses", op.losses, DType::fp32, op.logits.rows);
  rules.scalars("targets", op.targets, DType::int32, op.logits.rows);
}

void check_op(const Add& op, const Limits& limits) {
  const Rules rules("Add", limits);
  rules.scalars("out", op.out, DType::fp32, op.out.size());
  rules.scalars("a", op.a, DType::fp32, op.out.size());
  rules.scalars("b", op.b, DType::fp32, op.out.size());
}

void check_op(const Total& op, const Limits& limits) {
  const Rules rules("Total", limits);
  rules.scalars("x", op.x, DType::fp32, op.x.size());
  rules.scalars("out", op.out, DType::fp32, 1);
}

void check_op(const ColumnSums& op, const Limits& limits) {
  const Rules rules("ColumnSums", limits);
  rules.leading("x", op.x);
  rules.vector("sums", op.sums, DType::fp32, op.x.cols);
}

void check_op(const TileSquares& op, const Limits& limits) {
  const Rules rules("TileSquares", limits);
  rules.vector("x", op.x, DType::fp32, op.x.size());
  rules.scalars("out", op.out, DType::fp32, ceil_div(op.x.size(), kNormTile));
}

void check_op(const AdamW& op, const Limits& limits) {
  const Rules rules("AdamW", limits);
  const std::int64_t size = op.master.size();
  rules.vector("master", op.master, DType::fp32, size);
  rules.multiple("the size of master", size, kAdamWMultiple);
  if (op.working || !op.squared_norm) {
    const DType dtype = op.working.dtype == DType::bf16 ? DType::bf16 : DType::fp32;
    rules.vector("working", op.working, dtype, size);
  }
  rules.vector("first_moment", op.first_moment, DType::fp32, size);
  rules.vector("second_moment", op.second_moment, DType::fp32, size);
  rules.vector("gradient", op.gradient, DType::fp32, size);
  if (op.squared_norm) rules.scalars("squared_norm", op.squared_norm, DType::fp32, 1);
  rules.range("decayed", op.decayed, 0, size);
  rules.range("step", op.step, 1, INT64_MAX);
}

}  // namespace

void check(const AnyOp& op, const Limits& limits) {
  std::visit([&](const auto& each) { check_op(each, limits); }, op);
}

}  // namespace stagecraft
