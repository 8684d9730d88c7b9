#pragma once

#include <string>
#include <vector>

#include "runtime/training/prepared_run.h"

namespace stagecraft {

// Labelled lines on recomputation and on each tier. `hosts` is by rank, since a host's ranks share
// its drives, each of which is rated for `endurance` bytes.
std::vector<std::vector<std::string>> describe_offload(const PreparedRun& job,
                                                       const std::vector<std::string>& hosts,
                                                       double endurance);

}  // namespace stagecraft
