#pragma once

#include <span>
#include <vector>

#include "scheduler/planner/problem.h"
#include "scheduler/planner/random.h"

// The changes that the annealers try on consecutive cells of a row.
namespace stagecraft::planner {

// Whether the cells from `middle` on may move ahead of the cells before `middle`. This checks only
// the dependencies within the row.
bool may_rotate(std::span<const Op> cells, int middle);

// Proposes changes to which cells a row has, as opposed to their order.
class Editor {
 public:
  // The editor fuses B and W on stages where B would increase memory. With `fuses_to_delay`, it
  // does so on every stage.
  Editor(const Problem& problem, bool fuses_to_delay);

  bool has_edits() const { return has_edits_; }

  // Picks a random change to the cell at `first`. The change adds an offload, drops one, moves one
  // to the next or the previous microbatch, fuses B and W, or separates them. Returns the number of
  // cells that `edited` replaces, or 0 if no change applies.
  int propose(std::span<const Op> row, int first, Random& random, std::vector<Op>& edited) const;

 private:
  std::vector<bool> offloads_;  // by stage
  std::vector<bool> fuses_;
  int microbatches_;
  bool has_edits_ = false;
};

}  // namespace stagecraft::planner
