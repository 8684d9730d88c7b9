#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "scheduler/generators/generators.h"

namespace stagecraft::generators {

struct Slot {
  int rank;
  std::int64_t time;
};

// Builds the table that has every op of those kinds, with each row sorted by the time of its slots.
// Times must increase along each microbatch's path, which rules out deadlock. If two ops have the
// same slot, the earlier microbatch goes first.
Table sort_by_slot(const Problem& problem, const std::vector<OpKind>& kinds,
                   const std::function<Slot(const Op&)>& slot_of);

}  // namespace stagecraft::generators
