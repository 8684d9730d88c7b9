#include "model/layers/normed_layer.h"

namespace stagecraft {

void NormedLayer::add_norm(const LayerContext& context, Bucket& bucket, const std::string& name) {
  const std::int64_t hidden = context.config.hidden;
  norm_ = context.config.family->norm;
  epsilon_ = context.config.norm_epsilon;
  norm_weight_ = bucket.add_vector(name + ".weight", hidden, 1);
  if (norm_ == Norm::layer) norm_bias_ = bucket.add_vector(name + ".bias", hidden, 0);
  first_vector_ = bucket.matrix_size();
  gaps_ = bucket.vector_size();
  for (const Parameter& parameter : bucket.parameters()) {
    if (!parameter.is_matrix) gaps_ -= parameter.size();
  }

  const MicrobatchShape& shape = context.shape;
  x_ = declare(shape.dtype, shape.tokens(), hidden, Role::input);
  d_x_ = declare(shape.dtype, shape.tokens(), hidden, Role::input_gradient);
  stats_ = declare(DType::fp32, shape.tokens(), 2);
  normed_ = declare(shape.dtype, shape.tokens(), hidden);
  d_normed_ = declare(shape.dtype, shape.tokens(), hidden);
  d_vectors_ = declare(DType::fp32, 1, bucket.vector_size());
  mark_cheap(stats_);
  mark_cheap(normed_);
  add_kernels({Pass::F, {x_}, {stats_, normed_}}, {0, 2 * bytes_of(x_)},
              [this](const LayerCall& call) { normalize(call); });
}

void NormedLayer::normalize(const LayerCall& call) const {
  call.ops.run(LayerNormForward{.out = call[normed_],
                                .stats = call[stats_],
                                .x = call[x_],
                                .weight = norm_weight_.in(call.buckets.back().weights),
                                .bias = norm_bias_.in(call.buckets.back().weights),
                                .epsilon = epsilon_,
                                .norm = norm_});
}

void NormedLayer::backward_through_norm(const LayerCall& call, const Tensor& d_residual,
                                        const Parameter& residual_bias) const {
  // LayerNorm's kernel also sums the columns of d_residual, and RMSNorm's does not.
  const bool rms = norm_ == Norm::rms;
  if (rms) sum_columns(residual_bias, d_residual, call);
  call.ops.run(
      LayerNormBackward{.d_x = call[d_x_],
                        .d_weight = gradient_of(norm_weight_, call),
                        .d_bias = gradient_of(norm_bias_, call),
                        .d_out = call[d_normed_],
                        .x = call[x_],
                        .stats = call[stats_],
                        .weight = norm_weight_.in(call.buckets.back().weights),
                        .d_residual = d_residual,
                        .d_residual_sum = rms ? Tensor{} : gradient_of(residual_bias, call),
                        .norm = norm_});
}

void NormedLayer::clear_vector_gaps(const LayerCall& call) const {
  if (gaps_ > 0) call.stream.zero(call[d_vectors_].data, call[d_vectors_].bytes());
}

void NormedLayer::sum_columns(const Parameter& bias, const Tensor& d_out,
                              const LayerCall& call) const {
  if (bias.size() > 0) call.ops.run(ColumnSums{.sums = gradient_of(bias, call), .x = d_out});
}

void NormedLayer::accumulate_vectors(const LayerCall& call) const {
  const Tensor& pending = call[d_vectors_];
  const Tensor sum = call.buckets.back().gradient.element_range(first_vector_, pending.size());
  call.ops.run(Add{.out = sum, .a = sum, .b = pending});
}

}  // namespace stagecraft
