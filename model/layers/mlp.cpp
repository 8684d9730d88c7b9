#include "model/layers/half_block.h"

namespace stagecraft {
namespace {

class Mlp : public HalfBlock {
 protected:
  Mlp(const LayerContext& context, std::int64_t block)
      : HalfBlock(context, block,
                  {.kind = LayerKind::mlp,
                   .norm_name = "ln_2",
                   .expand_name = "mlp.c_fc",
                   .project_name = "mlp.c_proj",
                   .expanded_width = context.config.mlp_expanded_width(),
                   .mixed_width = context.config.mlp_width,
                   .expand_has_bias = context.config.family->other_biases}) {
    mark_cheap(mixed_);
  }
};

class GeluMlp final : public Mlp {
 public:
  GeluMlp(const LayerContext& context, std::int64_t block) : Mlp(context, block) {}

 private:
  void expand_and_mix(const LayerCall& call) const override { activate(call, /*again=*/false); }
  void mix_again(const LayerCall& call) const override { activate(call, /*again=*/true); }

  void activate(const LayerCall& call, bool again) const {
    call.ops.run(LinearGeluForward{.out = call.tensors[mixed_],
                                   .pre = call.tensors[expanded_],
                                   .x = call.tensors[normed_],
                                   .weight = weights(expand_weight_, call),
                                   .bias = weights(expand_bias_, call),
                                   .again = again});
  }

  void backward_to_expanded(const LayerCall& call) const override {
    call.ops.run(LinearGeluBackward{.d_pre = call.tensors[d_expanded_],
                                    .d_pre_sum = vector_gradients_.of(expand_bias_, call),
                                    .d_out = call.d_y,
                                    .weight = weights(project_weight_, call),
                                    .pre = call.tensors[expanded_]});
  }
};

// One product makes both the gate and `up`.
class GatedMlp final : public Mlp {
 public:
  GatedMlp(const LayerContext& context, std::int64_t block)
      : Mlp(context, block),
        d_mixed_(declare(Lifetime::within_b, context.shape.dtype, context.shape.tokens(),
                         context.config.mlp_width)) {}

 private:
  void expand_and_mix(const LayerCall& call) const override {
    call.ops.run(LinearForward{.out = call.tensors[expanded_],
                               .x = call.tensors[normed_],
                               .weight = weights(expand_weight_, call),
                               .bias = weights(expand_bias_, call)});
    mix_again(call);
  }

  void mix_again(const LayerCall& call) const override {
    call.ops.run(SwiGluForward{.out = call.tensors[mixed_], .gate_up = call.tensors[expanded_]});
  }

  void backward_to_expanded(const LayerCall& call) const override {
    call.ops.run(LinearBackwardInput{.d_x = call.tensors[d_mixed_],
                                     .d_out = call.d_y,
                                     .weight = weights(project_weight_, call)});
    call.ops.run(SwiGluBackward{.d_gate_up = call.tensors[d_expanded_],
                                .d_out = call.tensors[d_mixed_],
                                .gate_up = call.tensors[expanded_]});
    vector_gradients_.sum_columns(expand_bias_, call.tensors[d_expanded_], call);
  }

  int d_mixed_;
};

}  // namespace

std::unique_ptr<Layer> make_mlp(const LayerContext& context, std::int64_t block) {
  if (context.config.family->activation == Activation::swiglu)
    return std::make_unique<GatedMlp>(context, block);
  return std::make_unique<GeluMlp>(context, block);
}

}  // namespace stagecraft
