#pragma once

#include "comm/process_group.h"
#include "runtime/planning/layout.h"

// Chooses the schedule where the user has left that open.
namespace stagecraft {

// The layout for a request whose schedule may be open. Its chunks and split, where given, narrow
// the choice. The ranks share the work, and all get the same result. Throws AgreedFailure.
//
// - An empty schedule gets, of a few one-way schedules, the one that simulates fastest and needs no
//   more memory on its fullest rank than 1F1B does.
// - `auto` gets the fastest of all one-way schedules and of the tables that the planner finds in
//   `planner_seconds`. It may raise the request's recomputation up to `most_recompute`.
//
// Both keep within the request's limit. If no layout does, the result is the smallest.
Layout choose_layout(ProcessGroup& group, const Model& model, const LayoutRequest& request,
                     const Timings& timings, double planner_seconds = 0,
                     Recompute most_recompute = Recompute::full);

// The `draft_table` of one schedule that `choose_layout` would try. Throws std::invalid_argument if
// none suits a model of so many layers, the ranks, the chunks and the split.
Table draft_of_choice(int layers, const LayoutRequest& request);

}  // namespace stagecraft
