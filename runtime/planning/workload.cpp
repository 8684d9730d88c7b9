#include "runtime/planning/workload.h"

#include "runtime/optimizer/spec.h"

namespace stagecraft {
namespace {

// For each weight, AdamW reads a gradient, and reads and writes the weight and two moments.
constexpr double kUpdateBytes = 28;

// Full recomputation takes its share of F's arithmetic. Selective recomputation reads and writes
// its tensors once, at the optimizer's rate.
double recompute_seconds(const Layer& layer, const Workload::Layer& described, Recompute recompute,
                         const OptimizerCosts& optimizer) {
  const SegmentSet again = described.recomputed_segments();
  if (again == 0) return 0;
  if (recompute == Recompute::full) {
    const double flops = layer.work(Pass::F).flops;
    const double skipped = flops - layer.work(again).flops;
    return (flops > 0 ? 1 - skipped / flops : 1) * described.seconds[0];
  }
  double bytes = 0;
  for (const Workload::Tensor& tensor : described.tensors)
    bytes += tensor.recomputed ? 2 * tensor.bytes : 0;
  return bytes * optimizer.update / kUpdateBytes;
}

}  // namespace

Timings estimate_timings(const Model& model, double flop_rate, double byte_rate) {
  Timings timings;
  for (int index = 0; index < model.layer_count(); ++index) {
    const Layer& layer = model.layer(index);
    for (const Pass pass : {Pass::F, Pass::B, Pass::W}) {
      const Work work = layer.work(pass);
      timings.layers[static_cast<int>(layer.kind())][static_cast<int>(pass)] =
          work.flops / flop_rate + work.bytes / byte_rate;
    }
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
                    .norm_tile = kNormTile,
                    .smallest_shard = kAdamW.smallest_shard,
                    .moments = static_cast<int>(kAdamW.moments.size())};
  for (int index = 0; index < model.layer_count(); ++index) {
    const Layer& layer = model.layer(index);
    Workload::Layer& described = workload.layers.emplace_back();
    described.segments = layer.segments();
    described.buckets = layer.buckets();
    described.seconds = timings.layers[static_cast<int>(layer.kind())];
    for (const TensorSpec& spec : layer.tensors())
      described.tensors.push_back(
          {spec.shape.bytes(), spec.role, spec.recomputed_under(recompute)});
    described.recompute_seconds = recompute_seconds(layer, described, recompute, timings.optimizer);
  }
  for (const Bucket& bucket : model.buckets())
    workload.buckets.push_back({bucket.size(), bucket.slices() > 1, bucket.trains()});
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
