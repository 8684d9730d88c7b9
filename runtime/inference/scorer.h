#pragma once

#include <functional>
#include <optional>

#include "runtime/data/loader.h"
#include "runtime/execution/step_runner.h"

namespace stagecraft {

// A pipeline that only runs forward, and so holds neither gradients nor optimizer state. All ranks
// make the same calls; they throw AgreedFailure.
class Scorer {
 public:
  // `compute` and the model must outlive it.
  Scorer(ProcessGroup& group, const Compute& compute, const Model& model,
         const WeightSource& weights, LayoutRequest request);

  const KernelContext& kernels() const { return kernels_; }
  const Layout& layout() const { return layout_; }
  StepRunner& runner() { return runner_; }

  // Over all of a loader made for validation. `after_batch` gets the count of batches done.
  double mean_loss(Loader& loader, const std::function<void(std::int64_t)>& after_batch);

 private:
  ProcessGroup& group_;
  const Model& model_;
  KernelContext kernels_;
  Layout layout_;
  StepRunner runner_;
};

}  // namespace stagecraft
