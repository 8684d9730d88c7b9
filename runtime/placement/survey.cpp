#include "runtime/placement/survey.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "comm/gather.h"
#include "runtime/placement/cores.h"

namespace stagecraft {

std::vector<RankSite> survey_sites(ProcessGroup& group, const Compute& compute) {
  const std::vector<std::string> hosts = group.all_gather(host_name());
  const std::vector<int> host_cores = gather(group, launcher_core_count());
  const std::vector<std::vector<int>> cores = gather_lists(group, own_cores());
  const std::vector<std::vector<int>> numa_nodes = gather_lists(group, compute.numa_nodes);
  const std::vector<std::string> names = group.all_gather(compute.device->info().name);
  const std::vector<std::string> gpus =
      group.all_gather(compute.on_gpu() ? compute.memory_pool : "");
  const std::vector<std::string> libraries =
      group.all_gather(fmt::format("{}", fmt::join(compute.device->info().libraries, ", ")));
  const std::vector<DeviceRates> rates = probe_devices(group, compute);
  const std::vector<LinkRates> links = probe_links(group, compute);

  std::vector<RankSite> sites(group.size());
  for (int rank = 0; rank < group.size(); ++rank) {
    sites[rank] = {hosts[rank],     host_cores[rank],         cores[rank], names[rank], gpus[rank],
                   libraries[rank], rates[rank].product_flops};
    sites[rank].numa_nodes = numa_nodes[rank];
  }
  for (const LinkRates& link : links) sites[link.from].link = link;
  return sites;
}

}  // namespace stagecraft
