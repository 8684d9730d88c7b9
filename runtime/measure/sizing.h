#pragma once

#include "runtime/planning/run_plan.h"

namespace stagecraft {

// The traffic of a run that offloads all of its activations. runtime/offload/sizing.h has the
// formulas that turn it into bandwidths and lifespans.
struct OffloadLoad {
  BatchShape batch;
  double step_seconds = 0;  // as simulated with no offload
  double saved_bytes = 0;   // by the forwards of one step, on the rank that saves most
};

// The description must name one schedule or table. Bad input throws std::invalid_argument or
// AgreedFailure.
OffloadLoad simulate_offload_load(const RunDescription& description, const Hardware& hardware,
                                  int ranks);

}  // namespace stagecraft
