#pragma once

#include <string>

#include "runtime/placement/compute.h"

namespace stagecraft {

// All ranks call this together, before they pin any memory. Moves the rank to the cores and the
// NUMA node of its GPU, as far as the launcher's own binding allows. Sets the threads, the binding
// and the NUMA nodes of `compute`, and adds a notice if some rank runs far from its GPU.
void bind_to_gpu(ProcessGroup& group, const std::string& pci_bus_id, Compute& compute);

}  // namespace stagecraft
