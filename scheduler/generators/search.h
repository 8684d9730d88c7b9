#pragma once

#include <optional>
#include <vector>

#include "scheduler/generators/building_block.h"
#include "scheduler/generators/generators.h"

namespace stagecraft::generators {

// The fastest table within the memory limit that a short search finds. The search varies the policy
// that fills gaps and, unless a building block is given, the building block's shape. The result is
// never worse than any of the `rivals` that fits. The number of trials depends only on the problem,
// so every rank of a job finds the same table.
Table search(const Problem& problem, double memory_limit, const std::optional<BuildingBlock>& block,
             const std::vector<Table>& rivals = {});

}  // namespace stagecraft::generators
