#include "model/layers/half_block.h"

namespace stagecraft {
namespace {

// With SwiGLU, one product makes both the gate and `up`.
class Mlp final : public HalfBlock {
 public:
  Mlp(const LayerContext& context, std::int64_t block)
      : HalfBlock(context, block,
                  {.kind = LayerKind::mlp,
                   .norm_name = "ln_2",
                   .in_name = "mlp.c_fc",
                   .out_name = "mlp.c_proj",
                   .projected_width = context.config.mlp_expanded_width(),
                   .activated_width = context.config.mlp_width,
                   .in_has_bias = context.config.family->other_biases}),
        gated_(context.config.family->activation == Activation::swiglu) {
    mark_cheap(activated_);
    add_segments({.fuses_out_projection = !gated_});
  }

 private:
  void forward_middle(const LayerCall& call) const override {
    // Selective recomputation keeps the up projection's result, and redoes only the activation.
    const bool has_projected = call.recomputing == Recompute::selective;
    if (!gated_) {
      return call.ops.run(LinearGeluForward{.out = call[activated_],
                                            .pre = call[projected_],
                                            .x = call[normed_],
                                            .weight = weights(in_weight_, call),
                                            .bias = weights(in_bias_, call),
                                            .again = has_projected});
    }
    if (!has_projected) project_in(call);
    call.ops.run(SwiGluForward{.out = call[activated_], .gate_up = call[projected_]});
  }

  void backward_middle(const LayerCall& call) const override {
    if (!gated_) {
      return call.ops.run(LinearGeluBackward{.d_pre = call[d_projected_],
                                             .d_pre_sum = gradient_of(in_bias_, call),
                                             .d_out = call[d_y_],
                                             .weight = weights(out_weight_, call),
                                             .pre = call[projected_]});
    }
    call.ops.run(SwiGluBackward{
        .d_gate_up = call[d_projected_], .d_out = call[d_activated_], .gate_up = call[projected_]});
    sum_columns(in_bias_, call[d_projected_], call);
  }

  bool gated_;
};

}  // namespace

std::unique_ptr<Layer> make_mlp(const LayerContext& context, std::int64_t block) {
  return std::make_unique<Mlp>(context, block);
}

}  // namespace stagecraft
