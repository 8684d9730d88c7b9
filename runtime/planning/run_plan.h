#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "runtime/data/batch.h"
#include "runtime/description/run_description.h"
#include "runtime/planning/layout.h"
#include "runtime/planning/machine.h"

// From a run's description and a machine to all that is decided about the run. All ranks of the
// machine's group make each call together and get the same result. Bad input throws AgreedFailure.
namespace stagecraft {

// What is decided before anything is timed. No timing and no free memory has a say in it, since it
// shapes the run's result.
struct RunShape {
  Mesh mesh;
  BatchShape batch;
  std::shared_ptr<const Model> model;
  bool has_offload_cells = false;    // whether the schedule's table may have any
  std::vector<std::string> notices;  // for the user, on what was decided
};

// Checks the description, chooses the batch and builds the model. Small data gets a smaller batch,
// so `open_data` returns the count of training tokens. It is called once the checks have passed.
RunShape shape_run(const RunDescription& description, Machine& machine,
                   const std::function<std::int64_t()>& open_data = {});

struct RunPlan : RunShape {
  Timings timings;
  bool timings_are_estimates = false;  // from the model's shape alone, so that only ratios count
  // The bytes on each device that are no part of a layout: the batch, the step's totals and the
  // kernels' workspace.
  std::int64_t beside_layout = 0;
  OffloadRequest offload;  // its limit is what those bytes leave for a layout
  Layout layout;           // the table, the split, the recomputation and each rank's program

  // The layout with another table of the same placement, in arenas that are no smaller.
  Layout layout_with(const Table& table) const;
};

// A caller that has data or weights to check calls `shape_run` itself, and checks them before the
// slow part. For Purpose::evaluate, the layout's plan has the forward passes alone.
RunPlan plan_run(const RunDescription& description, Machine& machine, RunShape shape);
inline RunPlan plan_run(const RunDescription& description, Machine& machine) {
  return plan_run(description, machine, shape_run(description, machine));
}

}  // namespace stagecraft
