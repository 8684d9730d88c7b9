#pragma once

#include <memory>
#include <string>
#include <vector>

struct hwloc_topology;

namespace stagecraft {

// A part of a host, in the operating system's numbers, ascending.
struct Locality {
  std::vector<int> cores;
  std::vector<int> numa_nodes;
};

// This host's cores, memory and PCI devices, as hwloc sees them.
class Topology {
 public:
  Topology();

  // Empty where no part of the host is nearer to the device than the rest, or where that is not
  // known, as on many virtual machines.
  Locality near_device(const std::string& pci_bus_id) const;

  // Memory that the calling thread, and those that it starts, take from now on comes from these
  // nodes for as long as they have any. A policy that the launcher has set stays, and a container
  // may forbid any.
  void prefer_memory_of(const std::vector<int>& numa_nodes) const;
  // The nodes that the calling thread takes memory from: its policy's, or else its cores'.
  std::vector<int> memory_nodes() const;

 private:
  std::unique_ptr<hwloc_topology, void (*)(hwloc_topology*)> topology_;
};

}  // namespace stagecraft
