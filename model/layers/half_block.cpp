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
    : NormedLayer(design.kind) {
  const std::int64_t hidden = context.config.hidden;
  const std::int64_t tokens = context.shape.tokens();
  const DType dtype = context.shape.dtype;
  const auto name = [&](const std::string& part) { return fmt::format("h.{}.{}", block, part); };
  // GPT-2 shrinks what each half-block adds, so that the residual's variance does not grow with
  // depth.
  const float out_deviation = kWeightDeviation / std::sqrt(2.0F * context.config.blocks);

  Bucket& bucket = hold_new(context.buckets);
  in_weight_ = bucket.add_matrix(name(design.in_name) + ".weight", design.projected_width, hidden,
                                 kWeightDeviation);
  out_weight_ = bucket.add_matrix(name(design.out_name) + ".weight", hidden, design.activated_width,
                                  out_deviation);
  const auto bias = [&](bool wanted, const std::string& part, std::int64_t size) {
    return wanted ? bucket.add_vector(name(part) + ".bias", size, 0) : Parameter{};
  };
  in_bias_ = bias(design.in_has_bias, design.in_name, design.projected_width);
  out_bias_ = bias(context.config.family->other_biases, design.out_name, hidden);
  add_norm(context, bucket, name(design.norm_name));

  y_ = declare(dtype, tokens, hidden, Role::output);
  d_y_ = declare(dtype, tokens, hidden, Role::output_gradient);
  projected_ = declare(dtype, tokens, design.projected_width);
  activated_ = declare(dtype, tokens, design.activated_width);
  d_activated_ = declare(dtype, tokens, design.activated_width);
  d_projected_ = declare(dtype, tokens, design.projected_width);
}

void HalfBlock::add_segments(Middle middle) {
  const Tensor& residual = tensors()[x_].shape;
  const double x_bytes = bytes_of(x_);
  const double middle_bytes = bytes_of(projected_) + bytes_of(activated_);
  const double element = size_of(residual.dtype);
  const double tokens = residual.rows;
  const double in = in_weight_.size();
  const double out = out_weight_.size();

  add_kernels({Pass::F, {normed_}, joined({projected_, activated_}, middle.saved)},
              {2 * in * tokens + middle.flops, in * element + middle_bytes},
              [this](const LayerCall& call) { forward_middle(call); });
  add_kernels({Pass::F, {x_, activated_}, {y_}}, {2 * out * tokens, out * element + x_bytes},
              [this](const LayerCall& call) { project_out(call); });

  if (middle.backward_reads_activated) middle.saved.push_back(activated_);
  Segment backward{
      Pass::B, joined({d_y_, projected_}, middle.saved), {d_projected_, d_normed_, d_vectors_}};
  if (!middle.fuses_out_projection) backward.writes.push_back(d_activated_);
  add_kernels(backward,
              {2 * (in + out) * tokens + 2 * middle.flops, (in + out) * element + 2 * middle_bytes},
              [this](const LayerCall& call) { backward_to_norm(call); });
  add_kernels(
      {Pass::B, {x_, stats_, d_y_, d_normed_, d_vectors_}, {d_x_, d_vectors_}}, {0, 4 * x_bytes},
      [this](const LayerCall& call) { backward_through_norm(call, call[d_y_], out_bias_); });

  add_kernels({Pass::W, {normed_, activated_, d_y_, d_projected_, d_vectors_}},
              {2 * (in + out) * tokens, 8 * (in + out)},
              [this](const LayerCall& call) { backward_weight(call); });
}

void HalfBlock::project_in(const LayerCall& call) const {
  call.ops.run(LinearForward{.out = call[projected_],
                             .x = call[normed_],
                             .weight = weights(in_weight_, call),
                             .bias = weights(in_bias_, call)});
}

void HalfBlock::project_out(const LayerCall& call) const {
  call.ops.run(LinearForward{.out = call[y_],
                             .x = call[activated_],
                             .weight = weights(out_weight_, call),
                             .bias = weights(out_bias_, call),
                             .residual = call[x_]});
}

void HalfBlock::backward_to_norm(const LayerCall& call) const {
  clear_vector_gaps(call);
  if (call[d_activated_]) {  // absent if the subclass fuses this product
    call.ops.run(LinearBackwardInput{
        .d_x = call[d_activated_], .d_out = call[d_y_], .weight = weights(out_weight_, call)});
  }
  backward_middle(call);
  call.ops.run(LinearBackwardInput{
      .d_x = call[d_normed_], .d_out = call[d_projected_], .weight = weights(in_weight_, call)});
}

void HalfBlock::backward_weight(const LayerCall& call) const {
  const Tensor& gradient = call.buckets[0].gradient;
  call.ops.run(LinearBackwardWeight{
      .d_weight = in_weight_.in(gradient), .d_out = call[d_projected_], .x = call[normed_]});
  call.ops.run(LinearBackwardWeight{
      .d_weight = out_weight_.in(gradient), .d_out = call[d_y_], .x = call[activated_]});
  accumulate_vectors(call);
}

}  // namespace stagecraft
