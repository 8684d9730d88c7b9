#include <algorithm>

#include "model/layers/layers.h"
#include "model/layers/vector_gradients.h"

namespace stagecraft {
namespace {

// Equal chunks within the budget, in whole tiles of rows so that each starts aligned.
std::int64_t chunk_rows(const MicrobatchShape& shape, std::int64_t padded_vocab) {
  constexpr std::int64_t kTile = 128;
  const std::int64_t all_logits = shape.tokens() * padded_vocab * size_of(shape.dtype);
  const std::int64_t chunks = ceil_div(all_logits, shape.logit_bytes);
  return std::min(shape.tokens(), round_up(ceil_div(shape.tokens(), chunks), kTile));
}

// The last norm, the logits and the loss. Logits are too large to keep, so B makes them a chunk at
// a time and takes the loss and both products' gradients from each; that leaves W only the vectors.
class Head final : public Layer {
 public:
  Head(const LayerContext& context, const Layer& embedding)
      : Layer(LayerKind::head, "head"),
        vocab_(context.config.vocab),
        norm_(context.config.family->norm),
        epsilon_(context.config.norm_epsilon) {
    const ModelConfig& config = context.config;
    const MicrobatchShape& shape = context.shape;
    if (config.tied) {
      hold(embedding.buckets()[0]);
      table_ = context.buckets[embedding.buckets()[0]].parameters()[0];
    } else {
      table_ = hold_new(context.buckets)
                   .add_matrix("lm_head.weight", vocab_, config.hidden, kWeightDeviation,
                               config.padded_vocab() - vocab_);
    }
    Bucket& norm = hold_new(context.buckets);
    norm_weight_ = norm.add_vector("ln_f.weight", config.hidden, 1);
    if (norm_ == Norm::layer) norm_bias_ = norm.add_vector("ln_f.bias", config.hidden, 0);

    const std::int64_t tokens = shape.tokens();
    stats_ = declare(Lifetime::f_to_b, DType::fp32, tokens, 2);
    normed_ = declare(Lifetime::f_to_b, shape.dtype, tokens, config.hidden);
    logits_ = declare(Lifetime::within_b, shape.dtype, chunk_rows(shape, table_.stored_rows),
                      table_.stored_rows);
    losses_ = declare(Lifetime::within_b, DType::fp32, 1, tokens);
    d_normed_ = declare(Lifetime::within_b, shape.dtype, tokens, config.hidden);
    vector_gradients_ = {norm, declare(Lifetime::b_to_w, DType::fp32, 1, norm.vector_size())};
    mark_cheap(stats_);
    mark_cheap(normed_);

    const double column = tokens * size_of(shape.dtype);
    const double table = table_.size();
    work_ = {Work{.bytes = 2 * column * config.hidden},
             Work{.flops = 6 * table * tokens,
                  .bytes = column * (2 * vocab_ + 3 * config.hidden) +
                           table * (8 + 2 * size_of(shape.dtype))},
             Work{}};
  }

  void forward(const LayerCall& call) const override {
    call.ops.run(LayerNormForward{.out = call.tensors[normed_],
                                  .stats = call.tensors[stats_],
                                  .x = call.x,
                                  .weight = norm_weight_.in(call.buckets[kNorm].weights),
                                  .bias = norm_bias_.in(call.buckets[kNorm].weights),
                                  .epsilon = epsilon_,
                                  .norm = norm_});
  }

  void recompute(const LayerCall& call, Recompute /*level*/) const override { forward(call); }

  void backward_input(const LayerCall& call) const override {
    score(call, [&](std::int64_t first, const Tensor& d_logits) {
      call.ops.run(
          LinearBackwardInput{.d_x = call.tensors[d_normed_].row_range(first, d_logits.rows),
                              .d_out = d_logits,
                              .weight = table_.in(call.buckets[kTable].weights)});
      call.ops.run(
          LinearBackwardWeight{.d_weight = table_.in(call.buckets[kTable].gradient),
                               .d_out = d_logits,
                               .x = call.tensors[normed_].row_range(first, d_logits.rows)});
    });
    vector_gradients_.prepare(call);
    call.ops.run(LayerNormBackward{.d_x = call.d_x,
                                   .d_weight = vector_gradients_.of(norm_weight_, call),
                                   .d_bias = vector_gradients_.of(norm_bias_, call),
                                   .d_out = call.tensors[d_normed_],
                                   .x = call.x,
                                   .stats = call.tensors[stats_],
                                   .weight = norm_weight_.in(call.buckets[kNorm].weights),
                                   .norm = norm_});
  }

  void backward_weight(const LayerCall& call) const override {
    vector_gradients_.add_to(call.buckets[kNorm].gradient, call);
  }

  void evaluate(const LayerCall& call) const override {
    forward(call);
    score(call, [](std::int64_t /*first*/, const Tensor& /*d_logits*/) {});
  }

  void generate(const LayerCall& call) const override {
    forward(call);
    call.ops.run(LinearForward{.out = call.y,
                               .x = call.tensors[normed_],
                               .weight = table_.in(call.buckets[kTable].weights)});
  }

 private:
  static constexpr int kTable = 0;
  static constexpr int kNorm = 1;

  // Writes the microbatch's loss, and calls `use` with each chunk's first row and logit gradients.
  template <typename Use>
  void score(const LayerCall& call, const Use& use) const {
    const Tensor& normed = call.tensors[normed_];
    const Tensor& chunk = call.tensors[logits_];
    for (std::int64_t first = 0; first < normed.rows; first += chunk.rows) {
      const std::int64_t rows = std::min(chunk.rows, normed.rows - first);
      const Tensor logits = chunk.row_range(0, rows);
      call.ops.run(LinearForward{.out = logits,
                                 .x = normed.row_range(first, rows),
                                 .weight = table_.in(call.buckets[kTable].weights)});
      call.ops.run(CrossEntropy{.logits = logits,
                                .losses = call.tensors[losses_].element_range(first, rows),
                                .targets = call.batch.targets.element_range(first, rows),
                                .vocab = vocab_,
                                .gradient_scale = call.batch.gradient_scale});
      use(first, logits);
    }
    call.ops.run(Total{.out = call.batch.loss, .x = call.tensors[losses_]});
  }

  std::int64_t vocab_;
  Norm norm_;
  float epsilon_;
  Parameter table_;
  Parameter norm_weight_;
  Parameter norm_bias_;
  VectorGradients vector_gradients_;
  int stats_;
  int normed_;
  int logits_;
  int losses_;
  int d_normed_;
};

}  // namespace

std::unique_ptr<Layer> make_head(const LayerContext& context, const Layer& embedding) {
  return std::make_unique<Head>(context, embedding);
}

}  // namespace stagecraft
