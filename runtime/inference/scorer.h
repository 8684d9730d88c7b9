#pragma once

#include <functional>

#include "runtime/data/loader.h"
#include "runtime/execution/step_runner.h"
#include "runtime/planning/run_plan.h"

namespace stagecraft {

// A pipeline that only runs forward, and so holds neither gradients nor optimizer state. All ranks
// make the same calls; they throw AgreedFailure.
class Scorer {
 public:
  // The description is for Purpose::evaluate. The machine must outlive the scorer.
  Scorer(const RunDescription& description, RealMachine& machine, RunShape shape,
         const WeightSource& weights);

  const KernelContext& kernels() const { return machine_.kernels(); }
  const Layout& layout() const { return plan_.layout; }
  StepRunner& runner() { return runner_; }

  // Over all of a loader made for validation. `after_batch` gets the count of batches done.
  double mean_loss(Loader& loader, const std::function<void(std::int64_t)>& after_batch);

 private:
  RealMachine& machine_;
  RunPlan plan_;
  StepRunner runner_;
};

}  // namespace stagecraft
