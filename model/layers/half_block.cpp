#include "model/layers/half_block.h"

#include <fmt/core.h>

#include <cmath>

namespace stagecraft {
namespace {

std::vector<int> joined(std::vector<int> first, const std::vector<int>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace

HalfBlock::HalfBlock(const LayerContext& context, std::int64_t block, const Design& design)
    : Layer(design.kind),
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
  const float out_deviation = kWeightDeviation / std::sqrt(2.0F * context.config.blocks);

  Bucket& bucket = hold_new(context.buckets);
  in_weight_ = bucket.add_matrix(name(design.in_name, "weight"), design.projected_width, hidden,
                                 kWeightDeviation);
  out_weight_ = bucket.add_matrix(name(design.out_name, "weight"), hidden, design.activated_width,
                                  out_deviation);
  const auto bias = [&](bool wanted, const std::string& part, std::int64_t size) {
    return wanted ? bucket.add_vector(name(part, "bias"), size, 0) : Parameter{};
  };
  in_bias_ = bias(design.in_has_bias, design.in_name, design.projected_width);
  out_bias_ = bias(context.config.family->other_biases, design.out_name, hidden);
  norm_weight_ = bucket.add_vector(name(design.norm_name, "weight"), hidden, 1);
  norm_bias_ = bias(norm_ == Norm::layer, design.norm_name, hidden);

  x_ = declare(dtype, tokens, hidden, Role::input);
  y_ = declare(dtype, tokens, hidden, Role::output);
  d_x_ = declare(dtype, tokens, hidden, Role::input_gradient);
  d_y_ = declare(dtype, tokens, hidden, Role::output_gradient);
  stats_ = declare(DType::fp32, tokens, 2);
  normed_ = declare(dtype, tokens, hidden);
  projected_ = declare(dtype, tokens, design.projected_width);
  activated_ = declare(dtype, tokens, design.activated_width);
  d_projected_ = declare(dtype, tokens, design.projected_width);
  d_normed_ = declare(dtype, tokens, hidden);
  vector_gradients_ = {bucket, declare(DType::fp32, 1, bucket.vector_size())};
  mark_cheap(stats_);
  mark_cheap(normed_);
}

void HalfBlock::add_segments(Middle middle) {
  const Tensor& residual = tensors()[x_].shape;
  const auto bytes_of = [&](int tensor) -> double { return tensors()[tensor].shape.bytes(); };
  const double x_bytes = bytes_of(x_);
  const double middle_bytes = bytes_of(projected_) + bytes_of(activated_);
  const double element = size_of(residual.dtype);
  const double tokens = residual.rows;
  const double in = in_weight_.size();
  const double out = out_weight_.size();
  const int vectors = vector_gradients_.tensor();

  add_kernels({Pass::F, {x_}, {stats_, normed_}}, {0, 2 * x_bytes},
              [this](const LayerCall& call) { normalize(call); });
  add_kernels({Pass::F, {normed_}, joined({projected_, activated_}, middle.saved)},
              {2 * in * tokens + middle.flops, in * element + middle_bytes},
              std::move(middle.forward));
  add_kernels({Pass::F, {x_, activated_}, {y_}}, {2 * out * tokens, out * element + x_bytes},
              [this](const LayerCall& call) { project_out(call); });

  if (middle.backward_reads_activated) middle.saved.push_back(activated_);
  add_kernels({Pass::B, joined({d_y_, projected_}, middle.saved),
               joined({d_projected_, d_normed_, vectors}, middle.scratch)},
              {2 * (in + out) * tokens + 2 * middle.flops, (in + out) * element + 2 * middle_bytes},
              [this, backward = std::move(middle.backward)](const LayerCall& call) {
                vector_gradients_.prepare(call);
                backward(call);
                call.ops.run(LinearBackwardInput{.d_x = call[d_normed_],
                                                 .d_out = call[d_projected_],
                                                 .weight = weights(in_weight_, call)});
              });
  add_kernels({Pass::B, {x_, stats_, d_y_, d_normed_, vectors}, {d_x_, vectors}}, {0, 4 * x_bytes},
              [this](const LayerCall& call) { backward_through_norm(call); });

  add_kernels({Pass::W, {normed_, activated_, d_y_, d_projected_, vectors}},
              {2 * (in + out) * tokens, 8 * (in + out)},
              [this](const LayerCall& call) { backward_weight(call); });
}

void HalfBlock::normalize(const LayerCall& call) const {
  call.ops.run(LayerNormForward{.out = call[normed_],
                                .stats = call[stats_],
                                .x = call[x_],
                                .weight = weights(norm_weight_, call),
                                .bias = weights(norm_bias_, call),
                                .epsilon = epsilon_,
                                .norm = norm_});
}

void HalfBlock::project_out(const LayerCall& call) const {
  call.ops.run(LinearForward{.out = call[y_],
                             .x = call[activated_],
                             .weight = weights(out_weight_, call),
                             .bias = weights(out_bias_, call),
                             .residual = call[x_]});
}

void HalfBlock::backward_through_norm(const LayerCall& call) const {
  // LayerNorm's kernel also sums the columns of d_y, and RMSNorm's does not.
  const bool rms = norm_ == Norm::rms;
  if (rms) vector_gradients_.sum_columns(out_bias_, call[d_y_], call);
  call.ops.run(
      LayerNormBackward{.d_x = call[d_x_],
                        .d_weight = vector_gradients_.of(norm_weight_, call),
                        .d_bias = vector_gradients_.of(norm_bias_, call),
                        .d_out = call[d_normed_],
                        .x = call[x_],
                        .stats = call[stats_],
                        .weight = weights(norm_weight_, call),
                        .d_residual = call[d_y_],
                        .d_residual_sum = rms ? Tensor{} : vector_gradients_.of(out_bias_, call),
                        .norm = norm_});
}

void HalfBlock::backward_weight(const LayerCall& call) const {
  const Tensor& gradient = call.buckets[0].gradient;
  call.ops.run(LinearBackwardWeight{
      .d_weight = in_weight_.in(gradient), .d_out = call[d_projected_], .x = call[normed_]});
  call.ops.run(LinearBackwardWeight{
      .d_weight = out_weight_.in(gradient), .d_out = call[d_y_], .x = call[activated_]});
  vector_gradients_.add_to(gradient, call);
}

}  // namespace stagecraft
