#include "runtime/placement/binding.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <optional>

#include "runtime/placement/cores.h"
#include "runtime/placement/topology.h"

namespace stagecraft {
namespace {

// Returns text such as "cores 0-3".
std::string listed(const char* noun, const std::vector<int>& numbers) {
  return fmt::format("{}{} {}", noun, numbers.size() == 1 ? "" : "s", ranges_of(numbers));
}

// Says where the ranks on rank 0's host run. Ranks with the same place are named together.
std::string describe_first_host(const std::vector<std::string>& hosts,
                                const std::vector<std::string>& places) {
  std::vector<std::string> parts;
  for (int rank = 0; rank < std::ssize(hosts); ++rank) {
    if (hosts[rank] != hosts[0]) continue;
    std::vector<int> alike;
    for (int other = 0; other < std::ssize(hosts); ++other) {
      if (hosts[other] == hosts[0] && places[other] == places[rank]) alike.push_back(other);
    }
    if (alike[0] == rank) parts.push_back(listed("rank", alike) + " on " + places[rank]);
  }
  const bool more = std::ranges::count(hosts, hosts[0]) < std::ssize(hosts);
  return fmt::format("{}{}", fmt::join(parts, "; "), more ? "; the first host is shown" : "");
}

}  // namespace

void bind_to_gpu(ProcessGroup& group, const std::string& pci_bus_id, Compute& compute) {
  std::optional<Topology> topology;
  group.agree([&] { topology.emplace(); });
  const Locality near = topology->near_device(pci_bus_id);
  compute.threads = claim_cores(group, near.cores);
  topology->prefer_memory_of(near.numa_nodes);
  group.agree([&] { compute.numa_nodes = topology->memory_nodes(); });

  const std::vector<int> cores = own_cores();
  const std::string place =
      fmt::format("{}, {}{}", listed("core", cores), listed("NUMA node", compute.numa_nodes),
                  near.cores.empty() ? " (none is known to be nearer to the GPU)" : "");
  compute.binding = describe_first_host(group.all_gather(host_name()), group.all_gather(place));

  std::string notice;
  if (!near.cores.empty() && !std::ranges::includes(near.cores, cores)) {
    notice = fmt::format(
        "rank {} runs on {}, but its GPU is next to {}, of which it was given too few; launch with "
        "--bind-to none, or srun's --cpu-bind=none and more --cpus-per-task",
        group.rank(), listed("core", cores), listed("core", near.cores));
  }
  const std::vector<std::string> notices = group.all_gather(notice);
  const auto first = std::ranges::find_if_not(notices, &std::string::empty);
  if (first != notices.end()) compute.notices.push_back(*first);
}

}  // namespace stagecraft
