#include "runtime/placement/topology.h"

#include <hwloc.h>

#include <cerrno>
#include <system_error>

namespace stagecraft {
namespace {

using Bitmap = std::unique_ptr<hwloc_bitmap_s, void (*)(hwloc_bitmap_t)>;

Bitmap empty_bitmap() { return {hwloc_bitmap_alloc(), hwloc_bitmap_free}; }

std::vector<int> members_of(hwloc_const_bitmap_t set) {
  std::vector<int> members;
  for (int at = hwloc_bitmap_first(set); at >= 0; at = hwloc_bitmap_next(set, at)) {
    members.push_back(at);
  }
  return members;
}

void check(int status) {
  if (status == 0) return;
  throw std::system_error(errno, std::generic_category(), "hwloc cannot read this host's topology");
}

// Whether the calling thread has a memory policy. If so, `nodes` is given its nodes.
bool read_memory_policy(hwloc_topology_t topology, hwloc_bitmap_t nodes) {
  hwloc_membind_policy_t policy = HWLOC_MEMBIND_DEFAULT;
  const int flags = HWLOC_MEMBIND_THREAD | HWLOC_MEMBIND_BYNODESET;
  return hwloc_get_membind(topology, nodes, &policy, flags) == 0 &&
         (policy == HWLOC_MEMBIND_BIND || policy == HWLOC_MEMBIND_INTERLEAVE);
}

}  // namespace

Topology::Topology() : topology_(nullptr, hwloc_topology_destroy) {
  hwloc_topology_t topology = nullptr;
  check(hwloc_topology_init(&topology));
  topology_.reset(topology);
  check(hwloc_topology_set_type_filter(topology, HWLOC_OBJ_PCI_DEVICE, HWLOC_TYPE_FILTER_KEEP_ALL));
  check(hwloc_topology_load(topology));
}

Locality Topology::near_device(const std::string& pci_bus_id) const {
  hwloc_obj_t device = hwloc_get_pcidev_by_busidstring(topology_.get(), pci_bus_id.c_str());
  if (device == nullptr) return {};
  const hwloc_obj* part = hwloc_get_non_io_ancestor_obj(topology_.get(), device);
  if (part == hwloc_get_root_obj(topology_.get())) return {};
  return {members_of(part->cpuset), members_of(part->nodeset)};
}

// Without HWLOC_MEMBIND_STRICT, a binding is Linux's preference, which spills to other nodes.
void Topology::prefer_memory_of(const std::vector<int>& numa_nodes) const {
  const Bitmap nodes = empty_bitmap();
  if (numa_nodes.empty() || read_memory_policy(topology_.get(), nodes.get())) return;
  hwloc_bitmap_zero(nodes.get());
  for (const int node : numa_nodes) hwloc_bitmap_set(nodes.get(), node);
  hwloc_set_membind(topology_.get(), nodes.get(), HWLOC_MEMBIND_BIND,
                    HWLOC_MEMBIND_THREAD | HWLOC_MEMBIND_BYNODESET);
}

std::vector<int> Topology::memory_nodes() const {
  const Bitmap nodes = empty_bitmap();
  if (!read_memory_policy(topology_.get(), nodes.get())) {
    const Bitmap cores = empty_bitmap();
    check(hwloc_get_cpubind(topology_.get(), cores.get(), HWLOC_CPUBIND_THREAD));
    hwloc_cpuset_to_nodeset(topology_.get(), cores.get(), nodes.get());
  }
  return members_of(nodes.get());
}

}  // namespace stagecraft
