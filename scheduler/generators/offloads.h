#pragma once

#include <functional>
#include <vector>

#include "scheduler/costs.h"
#include "scheduler/table.h"
#include "scheduler/timeline.h"

// Ways to add offloads and reloads to a table that has none, given its timeline. An activation is
// offloaded only if its stage has an offload time, and it is idle for longer than an offload and a
// reload take.
namespace stagecraft::generators {

using OffloadFilter = std::function<bool(int stage, int microbatch)>;

// Offloads what the channels can carry without delaying any op. An offload takes the earliest free
// time after its F, and its reload the latest before its B.
Table with_hidden_offloads(const Table& table, const Timeline& timeline, const Costs& costs,
                           const OffloadFilter& chosen);

// Offloads all of the chosen activations, each directly after its F. A reload is placed `lead`
// compute ops before its B, and the B waits if the reload has not ended in time.
Table with_forced_offloads(const Table& table, const Timeline& timeline, const Costs& costs,
                           const OffloadFilter& chosen, int lead);

// Merges a rank's timed compute ops and its timed offloads and reloads into a row that runs each no
// later than its given time. Each offload or reload follows the last compute op that ends by its
// start. Both lists must be in order of time.
std::vector<Op> row_of(const std::vector<TimedOp>& compute, const std::vector<TimedOp>& channel);

}  // namespace stagecraft::generators
