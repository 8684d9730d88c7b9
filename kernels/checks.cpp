#include "kernels/checks.h"

#include <fmt/core.h>

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

namespace stagecraft {
namespace {

constexpr std::int64_t kAdamWMultiple = 8;

std::string describe(const Tensor& tensor) {
  if (!tensor) return "absent";
  return fmt::format("{} [{}, {}]", name_of(tensor.dtype), tensor.rows, tensor.cols);
}

// The rules of one op, whose name starts every message.
class Rules {
 public:
  explicit Rules(std::string_view op) : op_(op) {}

  // The tensor that sets the op's compute type, and the sizes that the others must match.
  DType leading(std::string_view name, const Tensor& tensor) const {
    if (!tensor || tensor.dtype == DType::int32 || tensor.rows < 1 || tensor.cols < 1) {
      fail(name, describe(tensor), "fp32 or bf16, and not empty");
    }
    return tensor.dtype;
  }

  void matrix(std::string_view name, const Tensor& tensor, DType dtype, std::int64_t rows,
              std::int64_t cols) const {
    if (!tensor || tensor.dtype != dtype || tensor.rows != rows || tensor.cols != cols) {
      fail(name, describe(tensor), fmt::format("{} [{}, {}]", name_of(dtype), rows, cols));
    }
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
  }

  // So many elements, in any arrangement.
  void vector(std::string_view name, const Tensor& tensor, DType dtype, std::int64_t size) const {
    if (!tensor || tensor.dtype != dtype || tensor.size() != size) {
      fail(name, describe(tensor), fmt::format("{} [{}]", name_of(dtype), size));
    }
  }

  void absent(std::string_view name, const Tensor& tensor) const {
    if (tensor) fail(name, describe(tensor), "absent");
  }

  void divisor(std::string_view name, std::int64_t value, std::int64_t whole) const {
    if (value < 1 || whole % value != 0) {
      fail(name, std::to_string(value), fmt::format("a divisor of {}", whole));
    }
  }

  void multiple(std::string_view name, std::int64_t value, std::int64_t factor) const {
    if (value % factor != 0) {
      fail(name, std::to_string(value), fmt::format("a multiple of {}", factor));
    }
  }

  void range(std::string_view name, std::int64_t value, std::int64_t least,
             std::int64_t most) const {
    if (value < least || value > most) {
      fail(name, std::to_string(value), fmt::format("from {} to {}", least, most));
    }
  }

 private:
  [[noreturn]] void fail(std::string_view name, std::string_view is, std::string_view rule) const {
    throw std::logic_error(fmt::format("{}: {} is {}, but must be {}", op_, name, is, rule));
  }

  std::string_view op_;
};

template <typename Op>
void check_linear_forward(const Rules& rules, const Op& op) {
  const DType dtype = rules.leading("x", op.x);
  rules.table("weight", op.weight, dtype, 1, op.x.cols);
  rules.matrix("out", op.out, dtype, op.x.rows, op.weight.rows);
}

template <typename Op>
void check_attention(const Rules& rules, const Op& op, std::int64_t past = 0) {
  const DType dtype = rules.leading("out", op.out);
  rules.divisor("heads", op.heads, op.out.cols);
  rules.divisor("group", op.group, op.heads);
  rules.matrix("qkv", op.qkv, dtype, past + op.out.rows, op.out.cols + 2 * op.out.cols / op.group);
  rules.divisor("seq", op.seq, op.qkv.rows);
  if (past == 0) {
    rules.vector("log_sum_exp", op.log_sum_exp, DType::fp32, op.out.rows * op.heads);
  } else {
    rules.range("past", past, 0, op.seq - 1);
    rules.range("seq", op.seq, op.qkv.rows, op.qkv.rows);
    rules.absent("log_sum_exp", op.log_sum_exp);
  }
}

}  // namespace

void check(const EmbeddingForward& op) {
  const Rules rules("EmbeddingForward");
  const DType dtype = rules.leading("out", op.out);
  rules.divisor("seq", op.seq, op.out.rows);
  rules.vector("tokens", op.tokens, DType::int32, op.out.rows);
  rules.table("token_table", op.token_table, dtype, 1, op.out.cols);
  if (op.position_table)
    rules.table("position_table", op.position_table, dtype, op.seq, op.out.cols);
}

void check(const EmbeddingBackward& op) {
  const Rules rules("EmbeddingBackward");
  rules.leading("d_out", op.d_out);
  rules.divisor("seq", op.seq, op.d_out.rows);
  rules.vector("tokens", op.tokens, DType::int32, op.d_out.rows);
  rules.vector("order", op.order, DType::int32, op.d_out.rows);
  rules.table("d_token_table", op.d_token_table, DType::fp32, 1, op.d_out.cols);
  if (!op.d_position_table) return;
  rules.table("d_position_table", op.d_position_table, DType::fp32, op.seq, op.d_out.cols);
}

void check(const LayerNormForward& op) {
  const Rules rules("LayerNormForward");
  const DType dtype = rules.leading("x", op.x);
  rules.like("out", op.out, op.x);
  rules.vector("stats", op.stats, DType::fp32, 2 * op.x.rows);
  rules.vector("weight", op.weight, dtype, op.x.cols);
  if (op.norm == Norm::rms) return rules.absent("bias", op.bias);
  rules.vector("bias", op.bias, dtype, op.x.cols);
}

void check(const LayerNormBackward& op) {
  const Rules rules("LayerNormBackward");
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

void check(const LinearForward& op) {
  const Rules rules("LinearForward");
  check_linear_forward(rules, op);
  if (op.bias) rules.vector("bias", op.bias, op.out.dtype, op.out.cols);
  if (op.residual) rules.like("residual", op.residual, op.out);
}

void check(const LinearBackwardInput& op) {
  const Rules rules("LinearBackwardInput");
  const DType dtype = rules.leading("weight", op.weight);
  rules.table("d_out", op.d_out, dtype, 1, op.weight.rows);
  rules.matrix("d_x", op.d_x, dtype, op.d_out.rows, op.weight.cols);
}

void check(const LinearBackwardWeight& op) {
  const Rules rules("LinearBackwardWeight");
  const DType dtype = rules.leading("x", op.x);
  rules.leading("d_out", op.d_out);
  rules.matrix("d_out", op.d_out, dtype, op.x.rows, op.d_out.cols);
  rules.matrix("d_weight", op.d_weight, DType::fp32, op.d_out.cols, op.x.cols);
}

void check(const LinearGeluForward& op) {
  const Rules rules("LinearGeluForward");
  check_linear_forward(rules, op);
  if (op.bias) rules.vector("bias", op.bias, op.out.dtype, op.out.cols);
  rules.like("pre", op.pre, op.out);
}

void check(const LinearGeluBackward& op) {
  const Rules rules("LinearGeluBackward");
  const DType dtype = rules.leading("weight", op.weight);
  rules.table("d_out", op.d_out, dtype, 1, op.weight.rows);
  rules.matrix("pre", op.pre, dtype, op.d_out.rows, op.weight.cols);
  rules.like("d_pre", op.d_pre, op.pre);
  if (op.d_pre_sum) rules.vector("d_pre_sum", op.d_pre_sum, DType::fp32, op.pre.cols);
}

void check(const SwiGluForward& op) {
  const Rules rules("SwiGluForward");
  const DType dtype = rules.leading("out", op.out);
  rules.matrix("gate_up", op.gate_up, dtype, op.out.rows, 2 * op.out.cols);
}

void check(const SwiGluBackward& op) {
  const Rules rules("SwiGluBackward");
  const DType dtype = rules.leading("d_out", op.d_out);
  rules.matrix("gate_up", op.gate_up, dtype, op.d_out.rows, 2 * op.d_out.cols);
  rules.like("d_gate_up", op.d_gate_up, op.gate_up);
}

void check(const Rotary& op) {
  const Rules rules("Rotary");
  rules.leading("qkv", op.qkv);
  rules.divisor("seq", op.seq, op.qkv.rows);
  rules.range("the number of steps", std::ssize(op.steps), 1, op.qkv.cols / 2);
  rules.range("heads", op.heads, 1, op.qkv.cols / (2 * std::ssize(op.steps)));
  rules.range("first_position", op.first_position, 0, INT32_MAX);
}

void check(const AttentionForward& op) { check_attention(Rules("AttentionForward"), op, op.past); }

void check(const AttentionBackward& op) {
  const Rules rules("AttentionBackward");
  check_attention(rules, op);
  rules.like("d_out", op.d_out, op.out);
  rules.like("d_qkv", op.d_qkv, op.qkv);
  if (op.d_qkv_sum) rules.vector("d_qkv_sum", op.d_qkv_sum, DType::fp32, op.qkv.cols);
}

void check(const CrossEntropy& op) {
  const Rules rules("CrossEntropy");
  rules.leading("logits", op.logits);
  rules.range("vocab", op.vocab, 1, op.logits.cols);
  rules.vector("losses", op.losses, DType::fp32, op.logits.rows);
  rules.vector("targets", op.targets, DType::int32, op.logits.rows);
}

void check(const Add& op) {
  const Rules rules("Add");
  rules.vector("out", op.out, DType::fp32, op.out.size());
  rules.vector("a", op.a, DType::fp32, op.out.size());
  rules.vector("b", op.b, DType::fp32, op.out.size());
}

void check(const Total& op) {
  const Rules rules("Total");
  rules.vector("x", op.x, DType::fp32, op.x.size());
  rules.vector("out", op.out, DType::fp32, 1);
}

void check(const ColumnSums& op) {
  const Rules rules("ColumnSums");
  rules.leading("x", op.x);
  rules.vector("sums", op.sums, DType::fp32, op.x.cols);
}

void check(const BlockSquares& op) {
  const Rules rules("BlockSquares");
  rules.vector("x", op.x, DType::fp32, op.x.size());
  rules.vector("out", op.out, DType::fp32, ceil_div(op.x.size(), kNormBlock));
}

void check(const AdamW& op) {
  const Rules rules("AdamW");
  const std::int64_t size = op.master.size();
  rules.vector("master", op.master, DType::fp32, size);
  rules.multiple("the size of master", size, kAdamWMultiple);
  if (op.working || !op.squared_norm) {
    rules.vector("working", op.working, rules.leading("working", op.working), size);
  }
  rules.vector("first_moment", op.first_moment, DType::fp32, size);
  rules.vector("second_moment", op.second_moment, DType::fp32, size);
  rules.vector("gradient", op.gradient, DType::fp32, size);
  if (op.squared_norm) rules.vector("squared_norm", op.squared_norm, DType::fp32, 1);
  rules.range("decayed", op.decayed, 0, size);
  rules.range("step", op.step, 1, INT64_MAX);
}

}  // namespace stagecraft
