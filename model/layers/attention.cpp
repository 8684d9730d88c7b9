#include "model/layers/half_block.h"

namespace stagecraft {
namespace {

class Attention final : public HalfBlock {
 public:
  Attention(const LayerContext& context, std::int64_t block)
      : HalfBlock(context, block,
                  {.kind = LayerKind::attention,
                   .norm_name = "ln_1",
                   .expand_name = "attn.c_attn",
                   .project_name = "attn.c_proj",
                   .expanded_width = context.config.qkv_width(),
                   .mixed_width = context.config.query_width(),
                   .expand_has_bias = context.config.family->qkv_bias}),
        seq_(context.shape.seq),
        heads_(context.config.heads),
        group_(context.config.head_group()) {
    const ModelConfig& config = context.config;
    const MicrobatchShape& shape = context.shape;
    if (config.family->positions == Positions::rotary)
      rotary_steps_ = rotary_steps(config.rope, config.head_size());
    log_sum_exp_ = declare(Lifetime::f_to_b, DType::fp32, shape.samples * heads_, seq_);
    d_mixed_ = declare(Lifetime::within_b, shape.dtype, shape.tokens(), config.query_width());

    const double causal_product = static_cast<double>(shape.tokens()) * seq_ * config.query_width();
    work_[0].flops += 2 * causal_product;
    work_[1].flops += 4 * causal_product;
  }

  std::int64_t history_width() const override { return expand_weight_.rows; }

 private:
  void rotate(const LayerCall& call, const Tensor& qkv, Rotary::Turn turn) const {
    if (rotary_steps_.empty()) return;
    call.ops.run(Rotary{.qkv = qkv,
                        .steps = rotary_steps_,
                        .heads = heads_ + heads_ / group_,
                        .seq = seq_,
                        .first_position = call.past,
                        .turn = turn});
  }

  void expand_and_mix(const LayerCall& call) const override {
    Tensor qkv = call.tensors[expanded_];
    call.ops.run(LinearForward{.out = qkv,
                               .x = call.tensors[normed_],
                               .weight = weights(expand_weight_, call),
                               .bias = weights(expand_bias_, call)});
    rotate(call, qkv, Rotary::Turn::forward);
    if (call.history) {
      call.stream.copy(call.history.row_range(call.past, seq_).data, qkv.data, qkv.bytes(),
                       Copy::device_to_device);
      qkv = call.history.row_range(0, call.past + seq_);
    }
    call.ops.run(
        AttentionForward{.out = call.tensors[mixed_],
                         .log_sum_exp = call.past > 0 ? Tensor{} : call.tensors[log_sum_exp_],
                         .qkv = qkv,
                         .seq = call.past + seq_,
                         .heads = heads_,
                         .group = group_,
                         .past = call.past});
  }

  void backward_to_expanded(const LayerCall& call) const override {
    call.ops.run(LinearBackwardInput{.d_x = call.tensors[d_mixed_],
                                     .d_out = call.d_y,
                                     .weight = weights(project_weight_, call)});
    // The bias is added before the rotary turn, so its gradient is summed after the turn is undone.
    const bool rotary = !rotary_steps_.empty();
    call.ops.run(
        AttentionBackward{.d_qkv = call.tensors[d_expanded_],
                          .d_qkv_sum = rotary ? Tensor{} : vector_gradients_.of(expand_bias_, call),
                          .d_out = call.tensors[d_mixed_],
                          .qkv = call.tensors[expanded_],
                          .out = call.tensors[mixed_],
                          .log_sum_exp = call.tensors[log_sum_exp_],
                          .seq = seq_,
                          .heads = heads_,
                          .group = group_});
    rotate(call, call.tensors[d_expanded_], Rotary::Turn::back);
    if (rotary) vector_gradients_.sum_columns(expand_bias_, call.tensors[d_expanded_], call);
  }

  std::int64_t seq_;
  std::int64_t heads_;
  std::int64_t group_;
  std::vector<std::uint64_t> rotary_steps_;  // none where positions are learned
  int log_sum_exp_;
  int d_mixed_;
};

}  // namespace

std::unique_ptr<Layer> make_attention(const LayerContext& context, std::int64_t block) {
  return std::make_unique<Attention>(context, block);
}

}  // namespace stagecraft
