#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/planning/machine.h"
#include "scheduler/listed_costs.h"
#include "scheduler/planner/problem.h"

// Planning a table ahead of a run, as `stagecraft plan` does.
namespace stagecraft::offline {

// What to plan for. A value that is left out has the default of its flag.
struct PlanRequest {
  std::optional<int> ranks;
  std::optional<int> microbatches;
  std::optional<int> chunks;
  std::string placement = "auto";
  std::string objective = "makespan";
  std::vector<double> memory_limits;  // one for all ranks, or one for each
  ListedCosts costs;
  std::optional<RunDescription> run;  // its model gives the costs, in place of the lists
  CostSource source;                  // of that model's times
  std::optional<double> offload_bandwidth;
};

// The stages that a schedule cuts the model into. With listed costs there is no model, and `blocks`
// and `fixed_memory` are empty.
struct Stages {
  Costs costs;
  std::vector<double> blocks;        // on each stage
  std::vector<double> fixed_memory;  // by rank: everything but the activations
};

// The planner's problem for one placement of the stages on the ranks.
struct PlacedProblem {
  planner::Placement placement;
  planner::Problem problem;
  Stages stages;
};

// Turns a request into the planner's problems. Bad input throws std::invalid_argument or
// AgreedFailure.
class ProblemBuilder {
 public:
  explicit ProblemBuilder(PlanRequest request);

  const PlanRequest& request() const { return request_; }
  int ranks() const { return ranks_; }
  int microbatches() const { return microbatches_; }
  bool has_model() const { return request_.run.has_value(); }
  std::int64_t microbatch_size() const { return *request_.run->model.microbatch_size; }

  // Listed costs are cut anew if the schedule has another number of stages.
  Stages stages_for(const std::string& schedule, std::optional<int> chunks) const;

  // A problem for each placement that the request allows. Listed costs are those of one stage, so
  // they fix the number of stages, unless `may_recut`.
  std::vector<PlacedProblem> problems(bool may_recut) const;

 private:
  void fix_batch(std::int64_t usual_size);
  Layout layout_for(const std::string& schedule, std::optional<int> chunks) const;
  std::vector<double> limits_for(const Stages& stages) const;

  PlanRequest request_;
  int ranks_;
  int microbatches_;
  int chunks_;  // the count that listed costs are meant for
};

}  // namespace stagecraft::offline
