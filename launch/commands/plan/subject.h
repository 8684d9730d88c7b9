#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "launch/flags/cost_flags.h"
#include "launch/flags/model_flags.h"
#include "scheduler/planner/problem.h"

namespace stagecraft {
class ProcessGroup;
}

namespace stagecraft::plan {

// The flags of `stagecraft plan` that say what to plan for.
struct SubjectFlags {
  std::optional<int> ranks;
  std::optional<int> microbatches;
  std::optional<int> chunks;
  std::string placement = "auto";
  std::string objective = "makespan";
  CostFlags costs;
  std::vector<double> memory_limits;
  ModelFlags model;
  std::string hardware;
  std::string profile_path;
  std::optional<double> offload_bandwidth;

  void declare(Flags& flags);
};

// The stages of one schedule.
struct Stages {
  Costs costs;
  // These two are empty without a model.
  std::vector<double> blocks;        // on each stage
  std::vector<double> fixed_memory;  // by rank: all but the activations
};

struct Candidate {
  planner::Placement placement;
  planner::Problem problem;
  Stages stages;
};

// A pipeline's size, and its costs, whether from flags or from a model.
class Subject {
 public:
  // Throws std::invalid_argument, as do the others.
  Subject(const SubjectFlags& flags, ProcessGroup& group);
  ~Subject();

  int ranks() const { return ranks_; }
  int microbatches() const { return microbatches_; }
  const SubjectFlags& flags() const { return flags_; }
  std::int64_t microbatch_size() const;  // of the model, which there must be
  bool has_model() const { return modelled_ != nullptr; }

  // Costs from flags are spread anew where the schedule has another number of stages.
  Stages stages_for(const std::string& schedule, std::optional<int> chunks) const;

  // One for each placement that the flags allow. Costs from flags are those of a stage, so they
  // settle the number of stages, unless `respreads`.
  std::vector<Candidate> candidates(bool respreads) const;

 private:
  struct Modelled;

  void set_microbatch_size(ProcessGroup& group);
  std::vector<double> limits_for(const Stages& stages) const;

  const SubjectFlags& flags_;
  std::unique_ptr<Modelled> modelled_;
  int ranks_;
  int microbatches_;
  int chunks_;  // that the costs from flags are for
};

}  // namespace stagecraft::plan
