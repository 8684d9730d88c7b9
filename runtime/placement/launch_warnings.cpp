#include "runtime/placement/launch_warnings.h"

#include <fmt/core.h>

#include <algorithm>

namespace stagecraft {
namespace {

using Sites = std::vector<RankSite>;

// Each of these functions returns its warning about `site`, or an empty string.

std::string bound_to_one_core(const Sites& sites, const RankSite& site) {
  if (site.cores.size() > 1 ||
      site.host_cores < 2 * std::ranges::count(sites, site.host, &RankSite::host))
    return "";
  return fmt::format(
      "is bound to one of {} cores, which all its threads must share; launch with --bind-to none, "
      "--map-by slot:PE=N, or srun's --cpus-per-task",
      site.host_cores);
}

std::string short_of_cores(const Sites& sites, const RankSite& site) {
  const auto rivals = std::ranges::count_if(sites, [&](const RankSite& other) {
    return other.host == site.host && other.cores == site.cores;
  });
  if (rivals <= std::ssize(site.cores)) return "";
  return fmt::format("is one of {} ranks on {} cores, so they take turns; start fewer there",
                     rivals, site.cores.size());
}

std::string gpu_used_twice(const Sites& sites, const RankSite& site) {
  const auto first = std::ranges::find(sites, site.gpu, &RankSite::gpu);
  if (site.gpu.empty() || &*first == &site) return "";
  return fmt::format(
      "uses the same GPU as rank {}, which `train` refuses without --share-gpu; start a rank for "
      "each GPU",
      first - sites.begin());
}

std::string unlike_the_first(const Sites& sites, const RankSite& site) {
  if (site.device == sites[0].device && site.libraries == sites[0].libraries) return "";
  return fmt::format(
      "has {} with {}, unlike rank 0, so the bits may depend on the layout; use hosts that are "
      "alike",
      site.device, site.libraries);
}

std::string slow_device(const Sites& sites, const RankSite& site) {
  const double share =
      site.product_flops / std::ranges::max(sites, {}, &RankSite::product_flops).product_flops;
  if (share >= 0.8) return "";
  return fmt::format(
      "multiplies at {:.0f}% of the fastest rank's rate, and the others will wait for it; look for "
      "another job or throttling there",
      100 * share);
}

std::string slow_link(const Sites& sites, const RankSite& site) {
  const auto far_faster = [&](const RankSite& other) {
    return other.link && other.link->same_host == site.link->same_host &&
           other.link->bandwidth > 2 * site.link->bandwidth;
  };
  if (!site.link || std::ranges::none_of(sites, far_faster)) return "";
  return fmt::format(
      "sends to rank {} at under half the rate of another such link; check the cabling, and which "
      "interface is in use",
      site.link->to);
}

std::string scattered(const Sites& sites, const RankSite& site) {
  const auto first = std::ranges::find(sites, site.host, &RankSite::host);
  if (&*first == &site || (&site - 1)->host == site.host) return "";
  return "is not next to its host's other ranks, so more hops cross the network than need to; "
         "launch with --map-by slot, or srun's --distribution=block";
}

}  // namespace

std::vector<std::string> find_launch_warnings(const std::vector<RankSite>& sites) {
  std::vector<std::string> warnings;
  for (const auto warning_for : {bound_to_one_core, short_of_cores, gpu_used_twice,
                                 unlike_the_first, slow_device, slow_link, scattered}) {
    for (std::size_t rank = 0; rank < sites.size(); ++rank) {
      const std::string warning = warning_for(sites, sites[rank]);
      if (warning.empty()) continue;
      warnings.push_back(fmt::format("rank {} on {} {}", rank, sites[rank].host, warning));
      break;
    }
  }
  return warnings;
}

}  // namespace stagecraft
