#pragma once

#include <string_view>

#include "comm/process_group.h"
#include "runtime/planning/layout.h"

namespace stagecraft {

inline constexpr std::string_view kAutoSchedule = "auto";

struct AutoOptions {
  double seconds =
      2;  // that a rank may spend in the planner; with none, only named schedules count
  bool chooses_recompute = true;
};

// A request with a table, a split and a level of recomputation: of the one-way schedules and the
// planner's tables, the one that simulates fastest within the request's limit, or else the
// smallest. Its `schedule` says where the table came from. The request's chunks and split, where
// given, narrow the choice. The ranks share the work, and all get the same result.
LayoutRequest choose_layout(ProcessGroup& group, const Model& model, const LayoutRequest& request,
                            const Timings& timings, const AutoOptions& options);

// Any one of the requests that `choose_layout` would try. Throws std::invalid_argument if there is
// none.
LayoutRequest a_candidate(const Model& model, const LayoutRequest& request);

}  // namespace stagecraft
