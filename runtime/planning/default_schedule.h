#pragma once

#include "comm/process_group.h"
#include "runtime/planning/layout.h"

// The schedule of a run that names none.
namespace stagecraft {

// The first of the requests that `choose_default_layout` would try. Throws std::invalid_argument if
// no schedule suits the model, the ranks, the chunks and the split.
LayoutRequest first_default_candidate(const Model& model, const LayoutRequest& request);

// A request with a schedule, its table and a split. Of a few one-way schedules, it has the one that
// simulates fastest and plans no more on its fullest rank than 1F1B does, or than the request's
// limit. If none does, it has the smallest. The request's chunks and split, where given, narrow the
// choice. The ranks share the work, and all get the same result.
LayoutRequest choose_default_layout(ProcessGroup& group, const Model& model,
                                    const LayoutRequest& request, const Timings& timings);

}  // namespace stagecraft
