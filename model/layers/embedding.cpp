#include "model/layers/layers.h"

namespace stagecraft {
namespace {

class Embedding final : public Layer {
 public:
  explicit Embedding(const LayerContext& context)
      : Layer(LayerKind::embedding, "embedding"),
        seq_(context.shape.seq),
        padding_token_(context.config.padding_token) {
    const ModelConfig& config = context.config;
    // The token table is a bucket by itself, since a tied head holds it too.
    tokens_ = hold_new(context.buckets)
                  .add_matrix("wte.weight", config.vocab, config.hidden, kWeightDeviation,
                              config.padded_vocab() - config.vocab);
    if (config.family->positions == Positions::learned) {
      positions_ = hold_new(context.buckets)
                       .add_matrix("wpe.weight", config.positions, config.hidden, kWeightDeviation);
    }

    const double elements = context.shape.tokens() * config.hidden;
    const double residual = elements * size_of(context.shape.dtype);
    work_ = {Work{.bytes = 3 * residual}, Work{}, Work{.bytes = 2 * residual + 8 * elements}};
  }

  void forward(const LayerCall& call) const override {
    const Tensor positions = positions_.in(call.buckets.back().weights);
    call.ops.run(EmbeddingForward{
        .out = call.y,
        .tokens = call.batch.tokens,
        .token_table = tokens_.in(call.buckets[0].weights),
        .position_table = positions.row_range(call.past, positions.rows - call.past),
        .seq = seq_});
  }

  void backward_input(const LayerCall& /*call*/) const override {}  // tokens have no gradient

  void backward_weight(const LayerCall& call) const override {
    call.ops.run(EmbeddingBackward{.d_token_table = tokens_.in(call.buckets[0].gradient),
                                   .d_position_table = positions_.in(call.buckets.back().gradient),
                                   .d_out = call.d_y,
                                   .tokens = call.batch.tokens,
                                   .order = call.batch.order,
                                   .seq = seq_,
                                   .padding_token = padding_token_});
  }

 private:
  std::int64_t seq_;
  std::int64_t padding_token_;
  Parameter tokens_;
  Parameter positions_;  // absent where positions are rotary
};

}  // namespace

std::unique_ptr<Layer> make_embedding(const LayerContext& context) {
  return std::make_unique<Embedding>(context);
}

}  // namespace stagecraft
