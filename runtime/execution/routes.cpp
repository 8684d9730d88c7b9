#include "runtime/execution/routes.h"

#include <algorithm>
#include <array>
#include <map>
#include <numeric>
#include <set>

#include "scheduler/lowering/exchange.h"

namespace stagecraft {
namespace {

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

std::vector<Route> routes_of(const Plan& plan, int rank, std::int64_t summed_elements) {
  std::map<int, std::array<std::set<int>, 2>> peers;  // by stream: to receive from, and to send to
  for (const Instruction& instruction : plan.program_of(rank).instructions) {
    if (instruction.action != Action::exchange) continue;
    for (const Exchange::Message& message : exchange_of(plan, rank, instruction).messages)
      peers[instruction.stream][message.sends ? 1 : 0].insert(message.peer);
  }
  std::vector<Route> routes;
  const auto add = [&](int stream, std::vector<int> ranks) {
    const auto& [from, to] = peers[stream];
    routes.push_back(
        {stream, std::move(ranks), {to.begin(), to.end()}, {from.begin(), from.end()}});
  };

  const Mesh& mesh = plan.mesh;
  std::vector<int> all(mesh.ranks());
  std::iota(all.begin(), all.end(), 0);
  add(kReductionStream, all);
  routes[0].summed = summed_elements;
  for (const Axis axis : {Axis::data, Axis::context, Axis::tensor}) {
    if (peers.contains(stream_of(axis))) add(stream_of(axis), mesh.group(rank, axis));
  }
  for (const auto& [round, index] : links_by_round(plan, mesh.index(rank, Axis::pipeline))) {
    if (!peers.contains(kFirstLinkStream + index)) continue;
    const auto [low, high] = std::minmax(plan.links[index].from, plan.links[index].to);
    add(kFirstLinkStream + index,
        {mesh.peer(rank, Axis::pipeline, low), mesh.peer(rank, Axis::pipeline, high)});
  }
  return routes;
}

}  // namespace stagecraft
