#pragma once

#include <string>
#include <vector>

#include "comm/process_group.h"

namespace stagecraft {

struct GpuBinding {
  int threads = 1;              // the compute threads that every rank has cores for
  std::vector<int> numa_nodes;  // where this rank's host memory comes from
  std::string description;      // where the ranks on rank 0's host run
  std::string notice;           // empty unless some rank runs far from its GPU
};

// All ranks call this together, before they pin any memory. Moves the rank to the cores and the
// NUMA node of its GPU, as far as the launcher's own binding allows.
GpuBinding bind_to_gpu(ProcessGroup& group, const std::string& pci_bus_id);

}  // namespace stagecraft
