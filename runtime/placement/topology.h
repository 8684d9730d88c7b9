#pragma once

#include <memory>
#include <string>
#include <vector>

struct hwloc_topology;

namespace stagecraft {

// Some cores and NUMA nodes of a host, by the operating system's numbers in ascending order.
struct Locality {
  std::vector<int> cores;
  std::vector<int> numa_nodes;
};

// This host's cores, memory and PCI devices, as hwloc sees them.
class Topology {
 public:
  Topology();

  // Returns the part of the host that is nearest to a PCI device. It is empty if no part is nearer
  // than the rest, or if that is unknown, as on many virtual machines.
  Locality near_device(const std::string& pci_bus_id) const;

  // From now on the calling thread, and threads that it starts, allocate from these nodes until
  // they are full. This does nothing if the launcher has set a memory policy, or if a container
  // forbids one.
  void prefer_memory_of(const std::vector<int>& numa_nodes) const;
  // The nodes that the calling thread allocates from: those of its memory policy, or else of its
  // cores.
  std::vector<int> memory_nodes() const;

 private:
  std::unique_ptr<hwloc_topology, void (*)(hwloc_topology*)> topology_;
};

}  // namespace stagecraft
