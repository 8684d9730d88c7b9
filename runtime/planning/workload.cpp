#include "runtime/planning/workload.h"

#include <algorithm>

namespace stagecraft {
namespace {

constexpr double kUpdateBytes =
    28;  // AdamW reads a gradient, and reads and writes a weight and two moments

Workload::Tensor lowered(const TensorSpec& spec, Recompute recompute) {
  const Lifetime life = spec.lifetime;
  return {.bytes = spec.shape.bytes(),
          .first = spec.written_by_f() ? Pass::F : Pass::B,
          .last = life == Lifetime::f_to_b || life == Lifetime::within_b ? Pass::B : Pass::W,
          .remade = spec.remade_under(recompute)};
}

// Norms and activation functions read and write about as much, at the optimizer's rate.
double recompute_seconds(const Layer& layer, const Workload::Layer& described, Recompute recompute,
                         const OptimizerCosts& optimizer) {
  if (!described.recomputes()) return 0;
  if (recompute == Recompute::full) return layer.redone_share() * described.seconds[0];
  double bytes = 0;
  for (const Workload::Tensor& tensor : described.tensors)
    bytes += tensor.remade ? 2 * tensor.bytes : 0;
  return bytes * optimizer.update / kUpdateBytes;
}

}  // namespace

Timings estimate_timings(const Model& model, double flop_rate, double byte_rate) {
  Timings timings;
  for (int index = 0; index < model.layer_count(); ++index) {
    const Layer& layer = model.layer(index);
    std::ranges::transform(
        layer.work(), timings.layers[static_cast<int>(layer.kind())].begin(),
        [&](const Work& work) { return work.flops / flop_rate + work.bytes / byte_rate; });
  }
  const double rounded = model.shape().dtype == DType::fp32 ? 0 : 2;
  timings.optimizer = {.clear = 4 / byte_rate,
                       .reduce = 4 / byte_rate,
                       .update = (kUpdateBytes + rounded) / byte_rate};
  return timings;
}

Workload workload_of(const Model& model, const Timings& timings, Recompute recompute) {
  const std::int64_t residual_bytes = model.residual().bytes();
  Workload workload{.residual_bytes = residual_bytes,
                    .hop_seconds = timings.network.between(0, 1).seconds(residual_bytes),
                    .network = timings.network,
                    .weight_element_bytes = size_of(model.shape().dtype),
                    .block_size = kNormTile};
  for (int index = 0; index < model.layer_count(); ++index) {
    const Layer& layer = model.layer(index);
    Workload::Layer& described = workload.layers.emplace_back();
    described.buckets = layer.buckets();
    described.seconds = timings.layers[static_cast<int>(layer.kind())];
    for (const TensorSpec& spec : layer.tensors())
      described.tensors.push_back(lowered(spec, recompute));
    described.recompute_seconds = recompute_seconds(layer, described, recompute, timings.optimizer);
  }
  for (const Bucket& group : model.buckets()) workload.bucket_sizes.push_back(group.size());
  return workload;
}

std::vector<double> layer_seconds(const Workload& workload) {
  std::vector<double> seconds;
  seconds.reserve(workload.layers.size());
  for (const Workload::Layer& layer : workload.layers) {
    seconds.push_back(layer.seconds[0] + layer.recompute_seconds + layer.seconds[1] +
                      layer.seconds[2]);
  }
  return seconds;
}

}  // namespace stagecraft
