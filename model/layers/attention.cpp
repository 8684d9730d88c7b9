#include "model/layers/half_block.h"

namespace stagecraft {
namespace {

class Attention final : public HalfBlock {
 public:
  Attention(const LayerContext& context, std::int64_t block)
      : HalfBlock(context, block,
                  {.kind = LayerKind::attention,
                   .norm_name = "ln_1",
                   .in_name = "attn.c_attn",
                   .out_name = "attn.c_proj",
                   .projected_width = context.config.qkv_width(),
                   .activated_width = context.config.query_width(),
                   .in_has_bias = context.config.family->qkv_bias}),
        seq_(context.shape.seq),
        heads_(context.config.heads),
        head_group_(context.config.head_group()) {
    const ModelConfig& config = context.config;
    const MicrobatchShape& shape = context.shape;
    if (config.family->positions == Positions::rotary)
      rotary_steps_ = rotary_steps(config.rope, config.head_size());
    log_sum_exp_ = declare(DType::fp32, shape.samples * heads_, seq_);

    add_segments({.saved = {log_sum_exp_},
                  .backward_reads_activated = true,
                  .flops = 2.0 * shape.tokens() * seq_ * config.query_width()});
  }

  std::int64_t history_width() const override { return in_weight_.rows; }

 private:
  void rotate(const LayerCall& call, const Tensor& qkv, Rotary::Turn turn) const {
    if (rotary_steps_.empty()) return;
    call.ops.run(Rotary{.qkv = qkv,
                        .steps = rotary_steps_,
                        .heads = heads_ + heads_ / head_group_,
                        .seq = seq_,
                        .first_position = call.past,
                        .turn = turn});
  }

  void forward_middle(const LayerCall& call) const override {
    project_in(call);
    Tensor qkv = call[projected_];
    rotate(call, qkv, Rotary::Turn::forward);
    if (call.history) {
      call.stream.copy(call.history.row_range(call.past, seq_).data, qkv.data, qkv.bytes(),
                       Copy::device_to_device);
      qkv = call.history.row_range(0, call.past + seq_);
    }
    call.ops.run(AttentionForward{.out = call[activated_],
                                  .log_sum_exp = call.past > 0 ? Tensor{} : call[log_sum_exp_],
                                  .qkv = qkv,
                                  .seq = call.past + seq_,
                                  .heads = heads_,
                                  .group = head_group_,
                                  .past = call.past});
  }

  void backward_middle(const LayerCall& call) const override {
    // The bias is added before the rotary turn, so its gradient is summed after the turn is undone.
    const bool rotary = !rotary_steps_.empty();
    call.ops.run(AttentionBackward{.d_qkv = call[d_projected_],
                                   .d_qkv_sum = rotary ? Tensor{} : gradient_of(in_bias_, call),
                                   .d_out = call[d_activated_],
                                   .qkv = call[projected_],
                                   .out = call[activated_],
                                   .log_sum_exp = call[log_sum_exp_],
                                   .seq = seq_,
                                   .heads = heads_,
                                   .group = head_group_});
    rotate(call, call[d_projected_], Rotary::Turn::back);
    if (rotary) sum_columns(in_bias_, call[d_projected_], call);
  }

  std::int64_t seq_;
  std::int64_t heads_;
  std::int64_t head_group_;
  std::vector<std::uint64_t> rotary_steps_;  // none where positions are learned
  int log_sum_exp_;
};

}  // namespace

std::unique_ptr<Layer> make_attention(const LayerContext& context, std::int64_t block) {
  return std::make_unique<Attention>(context, block);
}

}  // namespace stagecraft
