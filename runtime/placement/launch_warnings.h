#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/profile/probes.h"

namespace stagecraft {

// Where a rank runs, and how fast.
struct RankSite {
  std::string host;
  int host_cores = 1;  // the cores that the rank's launcher may use on that host
  std::vector<int> cores;
  std::string device;
  std::string gpu;  // equal for ranks that use the same one; empty on the CPU
  std::string libraries;
  double product_flops = 0;
  std::optional<LinkRates> link;  // to the next rank
  std::vector<int> numa_nodes;    // of a GPU rank's host memory
};

// Looks for known mistakes that make a launch slow or wrong. Each warning names the first rank that
// shows the mistake, and the remedy.
std::vector<std::string> find_launch_warnings(const std::vector<RankSite>& sites);

}  // namespace stagecraft
