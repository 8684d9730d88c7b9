#pragma once

#include <span>
#include <vector>

#include "scheduler/planner/problem.h"
#include "scheduler/planner/random.h"

// The changes that the annealers try on consecutive cells of a row. Each function picks a random
// change, and writes the new cells into its last argument. It returns the number of cells that they
// replace, or 0 if the change does not apply.
namespace stagecraft::planner {

// Rotates the first few of these cells. This respects only the dependencies within the row.
int propose_rotation(std::span<const Op> cells, Random& random, std::vector<Op>& rotated);

// Changes which cells the row has from `first` on. The change adds an offload, drops one, moves one
// to the next or the previous microbatch, fuses B and W, or separates them. It fuses only on stages
// where B would increase memory, or with `fuses_to_delay`, on every stage.
int propose_edit(std::span<const Op> row, int first, const Problem& problem, bool fuses_to_delay,
                 Random& random, std::vector<Op>& edited);

}  // namespace stagecraft::planner
