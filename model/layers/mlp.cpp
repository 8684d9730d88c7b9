#include "model/layers/half_block.h"

namespace stagecraft {
namespace {

class Mlp : public HalfBlock {
 protected:
  Mlp(const LayerContext& context, std::int64_t block)
      : HalfBlock(context, block,
                  {.kind = LayerKind::mlp,
                   .norm_name = "ln_2",
                   .in_name = "mlp.c_fc",
                   .out_name = "mlp.c_proj",
                   .projected_width = context.config.mlp_expanded_width(),
                   .activated_width = context.config.mlp_width,
                   .in_has_bias = context.config.family->other_biases}) {
    mark_cheap(activated_);
  }

  // Selective recomputation keeps the up projection's result, and redoes only the activation.
  static bool has_projected(const LayerCall& call) {
    return call.recomputing == Recompute::selective;
  }
};

class GeluMlp final : public Mlp {
 public:
  GeluMlp(const LayerContext& context, std::int64_t block) : Mlp(context, block) {
    add_segments({.forward = [this](const LayerCall& call) { activate(call); },
                  .backward = [this](const LayerCall& call) { backward(call); }});
  }

 private:
  void activate(const LayerCall& call) const {
    call.ops.run(LinearGeluForward{.out = call[activated_],
                                   .pre = call[projected_],
                                   .x = call[normed_],
                                   .weight = weights(in_weight_, call),
                                   .bias = weights(in_bias_, call),
                                   .again = has_projected(call)});
  }

  void backward(const LayerCall& call) const {
    call.ops.run(LinearGeluBackward{.d_pre = call[d_projected_],
                                    .d_pre_sum = vector_gradients_.of(in_bias_, call),
                                    .d_out = call[d_y_],
                                    .weight = weights(out_weight_, call),
                                    .pre = call[projected_]});
  }
};

// SwiGLU. One product makes both the gate and `up`.
class GatedMlp final : public Mlp {
 public:
  GatedMlp(const LayerContext& context, std::int64_t block)
      : Mlp(context, block),
        d_activated_(
            declare(context.shape.dtype, context.shape.tokens(), context.config.mlp_width)) {
    add_segments({.forward = [this](const LayerCall& call) { activate(call); },
                  .backward = [this](const LayerCall& call) { backward(call); },
                  .scratch = {d_activated_}});
  }

 private:
  void activate(const LayerCall& call) const {
    if (!has_projected(call)) {
      call.ops.run(LinearForward{.out = call[projected_],
                                 .x = call[normed_],
                                 .weight = weights(in_weight_, call),
                                 .bias = weights(in_bias_, call)});
    }
    call.ops.run(SwiGluForward{.out = call[activated_], .gate_up = call[projected_]});
  }

  void backward(const LayerCall& call) const {
    call.ops.run(LinearBackwardInput{
        .d_x = call[d_activated_], .d_out = call[d_y_], .weight = weights(out_weight_, call)});
    call.ops.run(SwiGluBackward{
        .d_gate_up = call[d_projected_], .d_out = call[d_activated_], .gate_up = call[projected_]});
    vector_gradients_.sum_columns(in_bias_, call[d_projected_], call);
  }

  int d_activated_;
};

}  // namespace

std::unique_ptr<Layer> make_mlp(const LayerContext& context, std::int64_t block) {
  if (context.config.family->activation == Activation::swiglu)
    return std::make_unique<GatedMlp>(context, block);
  return std::make_unique<GeluMlp>(context, block);
}

}  // namespace stagecraft
