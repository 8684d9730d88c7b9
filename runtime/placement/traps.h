#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/profile/probes.h"

namespace stagecraft {

// Where a rank runs, and how fast.
struct RankSite {
  std::string host;
  int host_cores = 1;  // that its launcher may use there
  std::vector<int> cores;
  std::string device;
  std::string gpu;  // equal for ranks that use the same one; empty on the CPU
  std::string libraries;
  double product_flops = 0;
  std::optional<LinkRates> link;  // to the next rank
  std::vector<int> numa_nodes;    // of a GPU rank's host memory
};

// A warning for each known way in which a launch goes slowly or wrongly, naming the first rank that
// shows it, and the remedy.
std::vector<std::string> find_traps(const std::vector<RankSite>& sites);

}  // namespace stagecraft
