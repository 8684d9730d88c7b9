#pragma once

#include <string>
#include <vector>

#include "comm/transport.h"

namespace stagecraft {

struct GpuView {
  std::string host;
  std::vector<std::string> uuids;  // of the GPUs that the rank sees, at least one
};

struct GpuAssignment {
  std::vector<int> indices;  // for each rank, an index into its `uuids`
  GpuSharing sharing = GpuSharing::exclusive;
  bool isolated = false;  // whether ranks of one host each see only their own GPU
};

// The nth rank of a host takes the nth GPU that it sees, modulo their number. Throws
// std::invalid_argument if two ranks get the same GPU and sharing is not allowed.
GpuAssignment assign_gpus(const std::vector<GpuView>& ranks, GpuSharing allowed);

}  // namespace stagecraft
