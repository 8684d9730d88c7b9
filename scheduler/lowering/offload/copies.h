#pragma once

#include "scheduler/lowering/offload/policies.h"

namespace stagecraft::lowering {

// The program with a store and a load for each eviction, and with its buffers assigned. Optimizer
// state that is evicted lies at the arena's top, above `least_arena_bytes`. A loaded tensor is a
// new value, which is added to `value_bytes`.
Program with_copies(Program program, const IdleTimes& times, const Evictions& evictions,
                    const std::vector<TierChannel>& channels, std::int64_t least_arena_bytes,
                    std::vector<std::int64_t>& value_bytes);

}  // namespace stagecraft::lowering
