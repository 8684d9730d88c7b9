#pragma once

#include <array>
#include <optional>
#include <vector>

#include "scheduler/planner/milp/linear_model.h"
#include "scheduler/planner/problem.h"

namespace stagecraft::planner {

// The planning problem as a mixed-integer linear program; docs/planner.md lists its parts. Times
// are in units of the mean op time, so that solvers' tolerances do not depend on the user's unit.
struct Formulation {
  // The variables of one stage and microbatch.
  struct Activation {
    std::array<Linear, 3> starts;  // of F, B and W
    Linear is_fused;               // whether B and W run as one BW
    Linear is_offloaded;
    Linear offload_start;
    Linear reload_start;
  };

  LinearModel model;
  std::vector<std::vector<Activation>> activations;  // by stage and microbatch
  double unit;
};

// The MILP that admits every table whose objective is at most `ceiling`.
Formulation formulate(const Problem& problem, double ceiling);

// The rest of this file is shared by formulation.cpp, which orders the compute ops, and
// formulation_memory.cpp, which adds memory and the offload channels.

// The variables of one compute op.
struct ComputeModel {
  Op op;  // an F, a B or a W
  const Formulation::Activation* activation;
  Linear start;
  double duration;
  Linear result_time;
  std::optional<Linear> arrival;  // of its input

  Linear end() const { return start + duration; }
};

// The variables of one rank's compute ops and of their order.
struct RankModel {
  int index;
  std::vector<ComputeModel> ops;            // by stage, then kind, then microbatch
  std::vector<std::vector<Linear>> before;  // [i][j] is 1 if op i runs before op j, and else 0

  // Whether ops i and j differ only in their microbatch.
  bool are_alike(std::size_t i, std::size_t j) const {
    return ops[i].op.stage == ops[j].op.stage && ops[i].op.kind == ops[j].op.kind;
  }
  // Whether op i + 1 is the same pass as op i, on the next microbatch.
  bool has_next_microbatch(std::size_t i) const {
    return i + 1 < ops.size() && are_alike(i, i + 1);
  }
  // Whether op j could directly follow op i. It cannot if i never precedes j, or if the next
  // microbatch of i or the previous microbatch of j always runs between them.
  bool may_be_next(std::size_t i, std::size_t j) const {
    return !before[i][j].is(0) && !(has_next_microbatch(i) && before[i + 1][j].is(1)) &&
           !(j > 0 && has_next_microbatch(j - 1) && before[i][j - 1].is(1));
  }
};

// Whether dataflow and microbatch order force `one` to run no later than `other`. Each is an F, a B
// or a W.
bool leads_to(const Op& one, const Op& other);

void add_memory_and_channels(LinearModel& model, const std::vector<RankModel>& ranks,
                             const Problem& problem);

}  // namespace stagecraft::planner
