#include "runtime/inference/scorer.h"

#include "runtime/profile/layer_times.h"

namespace stagecraft {
namespace {

// Split by estimated costs, since measuring them would take a training step.
Layout forward_layout(ProcessGroup& group, const Compute& compute, const Model& model,
                      LayoutRequest request) {
  request.evaluates = true;
  Layout layout;
  group.agree([&] {
    layout = make_layout(model, request, typical_timings(model, compute.device->info().kind));
  });
  if (layout.evaluation) layout.plan = *layout.evaluation;
  return layout;
}

}  // namespace

Scorer::Scorer(ProcessGroup& group, const Compute& compute, const Model& model,
               const WeightSource& weights, LayoutRequest request)
    : group_(group),
      model_(model),
      kernels_(group, compute, model),
      layout_(forward_layout(group, compute, model, std::move(request))),
      runner_(group, kernels_, model, layout_, weights) {}

double Scorer::mean_loss(Loader& loader, const std::function<void(std::int64_t)>& after_batch) {
  const BatchShape shape = batch_shape_of(model_, layout_.plan);
  const int replica = layout_.plan.mesh.pipeline_of(group_.rank());
  Batch batch(kernels_.device(), shape);
  double sum = 0;
  for (std::int64_t done = 0; done < loader.batches(); ++done) {
    group_.agree([&] { loader.fill(done * shape.samples(), replica, batch); });
    runner_.start_evaluation(batch);
    sum += runner_.finish().loss_sum;
    after_batch(done + 1);
  }
  return sum / static_cast<double>(loader.samples() * shape.microbatch.seq);
}

}  // namespace stagecraft
