#include "runtime/placement/survey.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "comm/gather.h"
#include "runtime/placement/cores.h"

namespace stagecraft {

std::vector<RankSite> survey_sites(ProcessGroup& group, const Compute& compute) {
  std::vector<RankSite> sites(group.size());
  const auto fill = [&](auto field, const auto& by_rank) {
    for (int rank = 0; rank < group.size(); ++rank) sites[rank].*field = by_rank[rank];
  };
  const DeviceInfo& info = compute.device->info();
  fill(&RankSite::host, group.all_gather(host_name()));
  fill(&RankSite::host_cores, gather(group, launcher_core_count()));
  fill(&RankSite::cores, gather_lists(group, own_cores()));
  fill(&RankSite::numa_nodes, gather_lists(group, compute.numa_nodes));
  fill(&RankSite::device, group.all_gather(info.name));
  fill(&RankSite::gpu, group.all_gather(compute.on_gpu() ? compute.memory_pool : ""));
  fill(&RankSite::libraries, group.all_gather(fmt::format("{}", fmt::join(info.libraries, ", "))));
  const std::vector<DeviceRates> rates = probe_devices(group, compute);
  for (int rank = 0; RankSite & site : sites) site.product_flops = rates[rank++].product_flops;
  for (const LinkRates& link : probe_links(group, compute)) sites[link.from].link = link;
  return sites;
}

}  // namespace stagecraft
