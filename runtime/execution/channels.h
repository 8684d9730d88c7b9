#pragma once

#include <vector>

#include "comm/transport.h"
#include "scheduler/lowering/plan.h"

namespace stagecraft {

// A rank's channels, in the order in which to open them: one that all ranks share for reductions,
// and one for each of its links. A channel has the number of the stream that uses it.
std::vector<ChannelRoute> routes_of(const Plan& plan, int rank, std::int64_t summed_elements);

}  // namespace stagecraft
