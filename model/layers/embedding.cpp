#include "model/layers/layers.h"

namespace stagecraft {
namespace {

class Embedding final : public Layer {
 public:
  explicit Embedding(const LayerContext& context)
      : Layer(LayerKind::embedding),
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

    const MicrobatchShape& shape = context.shape;
    y_ = declare(shape.dtype, shape.tokens(), config.hidden, Role::output);
    d_y_ = declare(shape.dtype, shape.tokens(), config.hidden, Role::output_gradient);
    const double elements = shape.tokens() * config.hidden;
    const double residual = elements * size_of(shape.dtype);
    // Tokens have no gradient, so there is no B.
    add_kernels({Pass::F, {}, {y_}}, {0, 3 * residual},
                [this](const LayerCall& call) { gather(call); });
    add_kernels({Pass::W, {d_y_}}, {0, 2 * residual + 8 * elements},
                [this](const LayerCall& call) { scatter(call); });
  }

 private:
  void gather(const LayerCall& call) const {
    const Tensor positions = positions_.in(call.buckets.back().weights);
    call.ops.run(EmbeddingForward{
        .out = call[y_],
        .tokens = call.batch.tokens,
        .token_table = tokens_.in(call.buckets[0].weights),
        .position_table = positions.row_range(call.past, positions.rows - call.past),
        .seq = seq_});
  }

  void scatter(const LayerCall& call) const {
    call.ops.run(EmbeddingBackward{.d_token_table = tokens_.in(call.buckets[0].gradient),
                                   .d_position_table = positions_.in(call.buckets.back().gradient),
                                   .d_out = call[d_y_],
                                   .tokens = call.batch.tokens,
                                   .order = call.batch.order,
                                   .seq = seq_,
                                   .padding_token = padding_token_});
  }

  std::int64_t seq_;
  std::int64_t padding_token_;
  Parameter tokens_;
  Parameter positions_;  // absent where positions are rotary
  int y_;
  int d_y_;
};

}  // namespace

std::unique_ptr<Layer> make_embedding(const LayerContext& context) {
  return std::make_unique<Embedding>(context);
}

}  // namespace stagecraft
