#include "benchmarks/kernels/cases.h"

#include <algorithm>
#include <numeric>
#include <random>
#include <set>
#include <utility>

namespace stagecraft::bench {
namespace {

constexpr DType kFp32 = DType::fp32;
constexpr std::int64_t kVocabMultiple = 128;
constexpr std::int64_t kMostLogitRows = 4096;

// A case whose op needs nothing but fresh operands.
template <typename MakeOp>
Case simple(std::string name, double flops, const MakeOp& make_op) {
  return {std::move(name), flops, [=](Operands& operands, Ops&, Stream&) -> Call {
            return [op = make_op(operands)](Ops& ops) { ops.run(op); };
          }};
}

std::vector<std::int32_t> random_tokens(std::int64_t count, std::int64_t vocab) {
  std::mt19937 engine(1);
  std::vector<std::int32_t> tokens(count);
  for (std::int32_t& token : tokens) token = static_cast<std::int32_t>(engine() % vocab);
  return tokens;
}

void add_embedding(std::vector<Case>& cases, const Shape& shape) {
  const std::int64_t n = shape.tokens();
  const std::int64_t c = shape.hidden;
  const std::vector<std::int32_t> tokens = random_tokens(n, shape.vocab);
  std::vector<std::int32_t> order(n);
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return tokens[a] < tokens[b]; });
  const std::int64_t untouched =
      (shape.vocab - std::ssize(std::set(tokens.begin(), tokens.end()))) * c;

  cases.push_back(simple("embedding F", 0, [=](Operands& o) {
    o.discount(untouched * size_of(o.dtype()));
    return EmbeddingForward{o.written(n, c), o.ids(tokens), o.read(shape.vocab, c),
                            o.read(shape.seq, c), shape.seq};
  }));
  cases.push_back(simple("embedding W", 0, [=](Operands& o) {
    o.discount(2 * untouched * size_of(kFp32));
    return EmbeddingBackward{o.updated(shape.vocab, c, kFp32),
                             o.updated(shape.seq, c, kFp32),
                             o.read(n, c),
                             o.ids(tokens),
                             o.ids(order),
                             shape.seq};
  }));
}

void add_layer_norm(std::vector<Case>& cases, std::int64_t n, std::int64_t c) {
  cases.push_back(simple("layer norm F", 0, [=](Operands& o) {
    return LayerNormForward{o.written(n, c), o.written(n, 2, kFp32), o.read(n, c),
                            o.read(1, c),    o.read(1, c),           1e-5F};
  }));
  cases.push_back(simple("layer norm B", 0, [=](Operands& o) {
    return LayerNormBackward{o.written(n, c), o.written(1, c, kFp32), o.written(1, c, kFp32),
                             o.read(n, c),    o.read(n, c),           o.read(n, 2, kFp32),
                             o.read(1, c),    o.read(n, c),           o.written(1, c, kFp32)};
  }));
}

// What is fused with a linear layer.
enum class Fusion : std::uint8_t { none, bias, residual, gelu_after, gelu_before };

void add_linear(std::vector<Case>& cases, const std::string& name, std::int64_t n, std::int64_t in,
                std::int64_t out, Fusion fusion) {
  const double flops = 2.0 * n * in * out;
  if (fusion == Fusion::gelu_after) {
    cases.push_back(simple(name + " F, GELU", flops, [=](Operands& o) {
      return LinearGeluForward{o.written(n, out), o.written(n, out), o.read(n, in), o.read(out, in),
                               o.read(1, out)};
    }));
  } else {
    const bool ends_half_block = fusion == Fusion::residual || fusion == Fusion::gelu_before;
    cases.push_back(simple(name + " F", flops, [=](Operands& o) {
      return LinearForward{o.written(n, out), o.read(n, in), o.read(out, in),
                           fusion == Fusion::none ? Tensor{} : o.read(1, out),
                           ends_half_block ? o.read(n, out) : Tensor{}};
    }));
  }
  if (fusion == Fusion::gelu_before) {
    cases.push_back(simple(name + " B, GELU", flops, [=](Operands& o) {
      return LinearGeluBackward{o.written(n, in), o.written(1, in, kFp32), o.read(n, out),
                                o.read(out, in), o.read(n, in)};
    }));
  } else {
    cases.push_back(simple(name + " B", flops, [=](Operands& o) {
      return LinearBackwardInput{o.written(n, in), o.read(n, out), o.read(out, in)};
    }));
  }
  cases.push_back(simple(name + " W", flops, [=](Operands& o) {
    return LinearBackwardWeight{o.updated(out, in, kFp32), o.read(n, out), o.read(n, in)};
  }));
}

void add_attention(std::vector<Case>& cases, const Shape& shape) {
  const std::int64_t n = shape.tokens();
  const std::int64_t c = shape.hidden;
  const double product = 1.0 * n * shape.seq * c;  // over the causal half
  const auto make_forward = [=](Operands& o) {
    return AttentionForward{o.written(n, c),
                            o.written(shape.samples * shape.heads, shape.seq, kFp32),
                            o.read(n, shape.qkv_width()),
                            shape.seq,
                            shape.heads,
                            shape.group};
  };
  cases.push_back(simple("attention F", 2 * product, make_forward));
  cases.push_back({"attention B", 5 * product, [=](Operands& o, Ops& setup, Stream&) -> Call {
                     const AttentionForward forward = make_forward(o);
                     setup.run(forward);
                     const AttentionBackward op{
                         o.written(n, shape.qkv_width()),
                         shape.llama_mlp_width > 0 ? Tensor{} : o.written(1, 3 * c, kFp32),
                         o.read(n, c),
                         forward.qkv,
                         forward.out,
                         forward.log_sum_exp,
                         shape.seq,
                         shape.heads,
                         shape.group};
                     return [op](Ops& ops) { ops.run(op); };
                   }});
}

// The ops of a Llama block that GPT-2's lacks, or has in another form.
std::vector<Case> llama_cases(const Shape& shape) {
  const std::int64_t n = shape.tokens();
  const std::int64_t c = shape.hidden;
  const std::int64_t inner = shape.llama_mlp_width;
  std::vector<Case> cases;
  cases.push_back(simple("RMS norm F", 0, [=](Operands& o) {
    return LayerNormForward{
        o.written(n, c), o.written(n, 2, kFp32), o.read(n, c), o.read(1, c), {}, 1e-5F, Norm::rms};
  }));
  cases.push_back(simple("RMS norm B", 0, [=](Operands& o) {
    return LayerNormBackward{
        o.written(n, c),     o.written(1, c, kFp32), {},           o.read(n, c), o.read(n, c),
        o.read(n, 2, kFp32), o.read(1, c),           o.read(n, c), {},           Norm::rms};
  }));
  add_linear(cases, "qkv", n, c, shape.qkv_width(), Fusion::none);
  cases.push_back({"rotary", 0, [=](Operands& o, Ops&, Stream&) -> Call {
                     static const std::vector<std::uint64_t> kSteps(256, 0x0123456789abcdef);
                     o.discount(2 * n * c / shape.group * size_of(o.dtype()));  // V
                     const Rotary op{o.updated(n, shape.qkv_width(), o.dtype()),
                                     std::span(kSteps).first(c / shape.heads / 2),
                                     shape.heads + shape.heads / shape.group, shape.seq};
                     return [op](Ops& ops) { ops.run(op); };
                   }});
  add_attention(cases, shape);
  add_linear(cases, "gate and up", n, c, 2 * inner, Fusion::none);
  cases.push_back(simple("SwiGLU F", 0, [=](Operands& o) {
    return SwiGluForward{o.written(n, inner), o.read(n, 2 * inner)};
  }));
  cases.push_back(simple("SwiGLU B", 0, [=](Operands& o) {
    return SwiGluBackward{o.written(n, 2 * inner), o.read(n, inner), o.read(n, 2 * inner)};
  }));
  return cases;
}

void add_head(std::vector<Case>& cases, const Shape& shape) {
  const std::int64_t n = std::min(shape.tokens(), kMostLogitRows);
  const std::int64_t padded = round_up(shape.vocab, kVocabMultiple);
  add_linear(cases, "head", n, shape.hidden, padded, Fusion::none);
  cases.push_back(simple("cross-entropy", 0, [=](Operands& o) {
    return CrossEntropy{o.updated(n, padded, o.dtype()), o.written(1, n, kFp32),
                        o.ids(random_tokens(n, shape.vocab)), shape.vocab, 1};
  }));
}

void add_optimizer(std::vector<Case>& cases, std::int64_t size) {
  cases.push_back(simple("add", 0, [=](Operands& o) {
    return Add{o.written(1, size, kFp32), o.read(1, size, kFp32), o.read(1, size, kFp32)};
  }));
  cases.push_back(simple("block squares", 0, [=](Operands& o) {
    return TileSquares{o.written(1, ceil_div(size, kNormTile), kFp32), o.read(1, size, kFp32)};
  }));
  cases.push_back({"AdamW", 0, [=](Operands& o, Ops&, Stream& stream) -> Call {
                     const AdamW op{
                         .master = o.updated(1, size, kFp32),
                         .working = o.dtype() == DType::bf16 ? o.written(1, size) : Tensor{},
                         .first_moment = o.updated(1, size, kFp32),
                         .second_moment = o.updated(1, size, kFp32),
                         .gradient = o.read(1, size, kFp32),
                         .squared_norm = o.written(1, 1, kFp32),
                         .decayed = size,
                         .step = 1,
                         .lr = 1e-3,
                         .beta1 = 0.9,
                         .beta2 = 0.95,
                         .epsilon = 1e-8,
                         .weight_decay = 0.1,
                         .max_norm = 1};
                     stream.zero(op.second_moment.data, op.second_moment.bytes());
                     return [op](Ops& ops) { ops.run(op); };
                   }});
}

}  // namespace

std::vector<Case> cases_of(const Shape& shape) {
  if (shape.llama_mlp_width > 0) return llama_cases(shape);
  const std::int64_t n = shape.tokens();
  const std::int64_t c = shape.hidden;
  std::vector<Case> cases;
  add_embedding(cases, shape);
  add_layer_norm(cases, n, c);
  add_linear(cases, "qkv", n, c, 3 * c, Fusion::bias);
  add_attention(cases, shape);
  add_linear(cases, "projection", n, c, c, Fusion::residual);
  add_linear(cases, "MLP up", n, c, 4 * c, Fusion::gelu_after);
  add_linear(cases, "MLP down", n, 4 * c, c, Fusion::gelu_before);
  add_head(cases, shape);
  add_optimizer(cases, 24 * c * c);  // two blocks' weights
  return cases;
}

Case square_product(std::int64_t side) {
  return simple("matrix product", 2.0 * side * side * side, [=](Operands& o) {
    return LinearForward{o.written(side, side), o.read(side, side), o.read(side, side)};
  });
}

Case memory_copy(std::int64_t bytes) {
  return {"memory copy", 0, [=](Operands& o, Ops&, Stream& stream) -> Call {
            const Tensor from = o.read(1, bytes / size_of(o.dtype()));
            const Tensor to = o.written(1, from.cols);
            return [=, &stream](Ops&) {
              stream.copy(to.data, from.data, bytes, Copy::device_to_device);
            };
          }};
}

}  // namespace stagecraft::bench
