#pragma once

#include <vector>

#include "runtime/placement/launch_warnings.h"

namespace stagecraft {

// Finds where each rank runs, and measures its device and its link to the next rank. All ranks call
// this together.
std::vector<RankSite> survey_sites(ProcessGroup& group, const Compute& compute);

}  // namespace stagecraft
