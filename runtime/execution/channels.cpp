#include "runtime/execution/channels.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

namespace stagecraft {
namespace {

ChannelRoute reduction_route(const Plan& plan, int rank, std::int64_t summed_elements) {
  std::set<int> peers;
  for (const Sharing& sharing : plan.sharing) {
    if (sharing.shard_of(rank) == nullptr) continue;
    for (const Sharing::Shard& shard : sharing.shards) peers.insert(shard.rank);
  }
  peers.erase(rank);
  ChannelRoute route{.channel = kReductionStream,
                     .ranks = std::vector<int>(plan.programs.size() * plan.mesh.data),
                     .sends_to = {peers.begin(), peers.end()},
                     .receives_from = {peers.begin(), peers.end()},
                     .summed = summed_elements};
  std::iota(route.ranks.begin(), route.ranks.end(), 0);
  return route;
}

// Gives each link the first round in which both its ends are free, so that the links of one round
// open at the same time. Returns the indices of this rank's links, by round.
std::map<int, int> links_by_round(const Plan& plan, int pipeline_rank) {
  std::vector<std::map<int, int>> booked(plan.mesh.pipeline);
  for (int index = 0; index < std::ssize(plan.links); ++index) {
    const auto [from, to] = plan.links[index];
    int round = 0;
    while (booked[from].contains(round) || booked[to].contains(round)) ++round;
    booked[from][round] = booked[to][round] = index;
  }
  return booked[pipeline_rank];
}

}  // namespace

std::vector<ChannelRoute> routes_of(const Plan& plan, int rank, std::int64_t summed_elements) {
  std::vector<ChannelRoute> routes = {reduction_route(plan, rank, summed_elements)};
  const int pipeline_rank = rank % plan.mesh.pipeline;
  for (const auto& [round, index] : links_by_round(plan, pipeline_rank)) {
    const Link& link = plan.links[index];
    const bool sends = link.from == pipeline_rank;
    const int peer = rank - pipeline_rank + (sends ? link.to : link.from);
    ChannelRoute route{.channel = kFirstLinkStream + index,
                       .ranks = {std::min(rank, peer), std::max(rank, peer)}};
    (sends ? route.sends_to : route.receives_from).push_back(peer);
    routes.push_back(std::move(route));
  }
  return routes;
}

}  // namespace stagecraft
