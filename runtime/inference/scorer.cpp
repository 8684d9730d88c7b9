#include "runtime/inference/scorer.h"

#include <utility>

namespace stagecraft {

Scorer::Scorer(const RunDescription& description, RealMachine& machine, RunShape shape,
               const WeightSource& weights)
    : machine_(machine),
      plan_(plan_run(description, machine, std::move(shape))),
      runner_(machine.group(), machine.kernels(), *plan_.model, plan_.layout, weights) {}

double Scorer::mean_loss(Loader& loader, const std::function<void(std::int64_t)>& after_batch) {
  ProcessGroup& group = machine_.group();
  const BatchShape& shape = plan_.batch;
  const int replica = plan_.mesh.index(group.rank(), Axis::data);
  Batch batch(kernels().device(), shape);
  double sum = 0;
  for (std::int64_t done = 0; done < loader.batches(); ++done) {
    group.agree([&] { loader.fill(done * shape.samples(), replica, batch); });
    runner_.start_evaluation(batch);
    sum += runner_.finish().loss_sum;
    after_batch(done + 1);
  }
  return sum / static_cast<double>(loader.samples() * shape.microbatch.seq);
}

}  // namespace stagecraft
