#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <vector>

#include "model/model.h"
#include "model/split.h"
#include "runtime/planning/workload.h"
#include "scheduler/lowering/plan.h"
#include "scheduler/table.h"
#include "scheduler/timing/spans.h"

// From a model and a schedule's name to the programs that the ranks run. Nothing here needs a
// device.
namespace stagecraft {

inline constexpr int kFewestDefaultMicrobatches = 8;

struct LayoutRequest {
  std::string schedule = "1f1b";  // a generator's name, or a table file
  std::optional<Table> table;     // in place of that
  int ranks = 1;                  // over all replicas
  int replicas = 1;
  std::optional<int> microbatches;  // by default the table's, or the constant above
  std::optional<int> chunks;
  std::vector<double> blocks;  // on each stage; by default, balanced by cost
  bool evaluates = false;
  Recompute recompute = Recompute::none;
  OptimizerSync sync = OptimizerSync::barrier;
  OffloadRequest offload;
};

// Throws std::invalid_argument unless the replicas divide the ranks.
int pipeline_ranks(const LayoutRequest& request);
// The count that the request or its table gives, if either does.
std::optional<int> given_microbatches(const LayoutRequest& request);

struct Layout {
  Table table;
  Split split;
  Recompute recompute = Recompute::none;
  Workload workload;
  Plan plan;                       // of a training step
  std::optional<Plan> evaluation;  // of the forward passes alone, in the same arena

  RankMemory memory_of(int rank) const { return stagecraft::memory_of(plan, workload, rank); }
};

// The request's table at equal costs, which has the final one's stages, placement and microbatch
// count, and offload cells if it may have any. Throws std::invalid_argument for all that
// `make_layout` would refuse in the request.
Table draft_table(const Model& model, const LayoutRequest& request);

// The same on every rank that gives the same arguments.
Layout make_layout(const Model& model, const LayoutRequest& request, const Timings& timings);

// What the evaluator and the generators see of it, with offload times if there is a channel.
Costs costs_of(const Workload& workload, const Split& split, const OffloadRequest& offload);

// A simulated training step, on all streams. The timings are those that made the layout.
StepSpans predict_step(const Layout& layout, const Timings& timings);

}  // namespace stagecraft
