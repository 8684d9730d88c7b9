#include "model/layers/half_block.h"

#include <fmt/core.h>

#include <cmath>

namespace stagecraft {

HalfBlock::HalfBlock(const LayerContext& context, std::int64_t block, const Design& design)
    : Layer(design.kind,
            fmt::format("{} {}", kLayerKindNames[static_cast<int>(design.kind)], block)),
      norm_(context.config.family->norm),
      epsilon_(context.config.norm_epsilon) {
  const std::int64_t hidden = context.config.hidden;
  const std::int64_t tokens = context.shape.tokens();
  const DType dtype = context.shape.dtype;
  const auto name = [&](const std::string& part, const char* suffix) {
    return fmt::format("h.{}.{}.{}", block, part, suffix);
  };
  // GPT-2 shrinks what each half-block adds, so that the residual's variance does not grow with
  // depth.
  const float projection_deviation = kWeightDeviation / std::sqrt(2.0F * context.config.blocks);

  Bucket& bucket = hold_new(context.buckets);
  expand_weight_ = bucket.add_matrix(name(design.expand_name, "weight"), design.expanded_width,
                                     hidden, kWeightDeviation);
  project_weight_ = bucket.add_matrix(name(design.project_name, "weight"), hidden,
                                      design.mixed_width, projection_deviation);
  const auto bias = [&](bool wanted, const std::string& part, std::int64_t size) {
    return wanted ? bucket.add_vector(name(part, "bias"), size, 0) : Parameter{};
  };
  expand_bias_ = bias(design.expand_has_bias, design.expand_name, design.expanded_width);
  project_bias_ = bias(context.config.family->other_biases, design.project_name, hidden);
  norm_weight_ = bucket.add_vector(name(design.norm_name, "weight"), hidden, 1);
  norm_bias_ = bias(norm_ == Norm::layer, design.norm_name, hidden);

  stats_ = declare(Lifetime::f_to_b, DType::fp32, tokens, 2);
  normed_ = declare(Lifetime::f_to_w, dtype, tokens, hidden);
  expanded_ = declare(Lifetime::f_to_b, dtype, tokens, design.expanded_width);
  mixed_ = declare(Lifetime::f_to_w, dtype, tokens, design.mixed_width);
  d_expanded_ = declare(Lifetime::b_to_w, dtype, tokens, design.expanded_width);
  d_normed_ = declare(Lifetime::within_b, dtype, tokens, hidden);
  vector_gradients_ = {bucket, declare(Lifetime::b_to_w, DType::fp32, 1, bucket.vector_size())};
  mark_cheap(stats_);
  mark_cheap(normed_);

  const double matrices = expand_weight_.size() + project_weight_.size();
  const double flops = 2 * matrices * tokens;
  const double column = tokens * size_of(dtype);
  const double weight_bytes = matrices * size_of(dtype);
  const double middle = column * (design.expanded_width + design.mixed_width);
  work_ = {Work{flops, weight_bytes + 3 * column * hidden + middle},
           Work{flops, weight_bytes + 4 * column * hidden + 2 * middle}, Work{flops, 8 * matrices}};
  unredone_flops_ = 2.0 * project_weight_.size() * tokens;
}

void HalfBlock::normalize(const LayerCall& call) const {
  call.ops.run(LayerNormForward{.out = call.tensors[normed_],
                                .stats = call.tensors[stats_],
                                .x = call.x,
                                .weight = weights(norm_weight_, call),
                                .bias = weights(norm_bias_, call),
                                .epsilon = epsilon_,
                                .norm = norm_});
}

void HalfBlock::forward(const LayerCall& call) const {
  normalize(call);
  expand_and_mix(call);
  call.ops.run(LinearForward{.out = call.y,
                             .x = call.tensors[mixed_],
                             .weight = weights(project_weight_, call),
                             .bias = weights(project_bias_, call),
                             .residual = call.x});
}

void HalfBlock::recompute(const LayerCall& call, Recompute level) const {
  normalize(call);
  if (level == Recompute::full) return expand_and_mix(call);
  mix_again(call);
}

void HalfBlock::backward_input(const LayerCall& call) const {
  vector_gradients_.prepare(call);
  backward_to_expanded(call);
  call.ops.run(LinearBackwardInput{.d_x = call.tensors[d_normed_],
                                   .d_out = call.tensors[d_expanded_],
                                   .weight = weights(expand_weight_, call)});
  // LayerNorm's kernel sums the columns of d_y on its way, and RMSNorm's does not.
  const bool rms = norm_ == Norm::rms;
  if (rms) vector_gradients_.sum_columns(project_bias_, call.d_y, call);
  call.ops.run(LayerNormBackward{
      .d_x = call.d_x,
      .d_weight = vector_gradients_.of(norm_weight_, call),
      .d_bias = vector_gradients_.of(norm_bias_, call),
      .d_out = call.tensors[d_normed_],
      .x = call.x,
      .stats = call.tensors[stats_],
      .weight = weights(norm_weight_, call),
      .d_residual = call.d_y,
      .d_residual_sum = rms ? Tensor{} : vector_gradients_.of(project_bias_, call),
      .norm = norm_});
}

void HalfBlock::backward_weight(const LayerCall& call) const {
  const Tensor& gradient = call.buckets[0].gradient;
  call.ops.run(LinearBackwardWeight{.d_weight = expand_weight_.in(gradient),
                                    .d_out = call.tensors[d_expanded_],
                                    .x = call.tensors[normed_]});
  call.ops.run(LinearBackwardWeight{
      .d_weight = project_weight_.in(gradient), .d_out = call.d_y, .x = call.tensors[mixed_]});
  vector_gradients_.add_to(gradient, call);
}

}  // namespace stagecraft
