#include <algorithm>
#include <cmath>

#include "scheduler/lowering/graph.h"

namespace stagecraft::lowering {
namespace {

// A reduction shares its ports with transfers, and its sums take time too. A low estimate stalls
// the pipeline, while a high one only loses some overlap.
constexpr double kMargin = 1.5;

// Infinite if nothing is known of the network.
double reduction_seconds(const Sharding& sharding, std::int64_t elements, const Network& network) {
  const int first = sharding.shards.front().rank;
  const int last = sharding.shards.back().rank;
  const Connection& connection = network.between(first, last);
  const auto ranks = static_cast<double>(sharding.shards.size());
  double rate = std::min(connection.bandwidth, (ranks - 1) * connection.message_bandwidth);
  if (network.node_of(first) != network.node_of(last)) {
    rate = std::min(rate, network.node_bandwidth / network.ranks_per_node);
  }
  if (rate == kUnlimited) return kUnlimited;

  // A rank receives its shard of every gradient that it does not hold itself.
  const double gradients = static_cast<double>(sharding.holders.size()) * (ranks - 1) / ranks;
  const double bytes = gradients * sizeof(float) * static_cast<double>(elements) / ranks;
  return kMargin * (connection.latency + bytes / rate);
}

// One rank's communication, in estimated times.
struct Launches {
  std::vector<double> transfers;  // the starts of its hops and layers' collectives, ascending
  double latest_reduction = -1;   // its start in the order
  double reductions_end = 0;

  // The earliest start at which one more reduction holds no transfer up.
  double next_start() const {
    const auto unhindered = std::ranges::lower_bound(transfers, reductions_end);
    const double last_hindered = unhindered == transfers.begin() ? -1 : unhindered[-1];
    return std::nextafter(std::max(last_hindered, latest_reduction), kUnlimited);
  }
};

}  // namespace

void pace_reductions(Graph& graph, const std::vector<int>& order, const Plan& plan,
                     const Workload& workload) {
  std::vector<Launches> launches(plan.mesh.pipeline);
  for (const int index : order) {
    const Node& node = graph.nodes[index];
    const Instruction& each = node.instruction;
    if (each.action != Action::exchange || each.bucket >= 0 || each.phase != Phase::body) continue;
    for (const int rank : node.ranks) launches[rank].transfers.push_back(each.start);
  }

  for (const int index : order) {
    Instruction& reduction = graph.nodes[index].instruction;
    if (!reduction.reduces_gradients() || reduction.stream != kReductionStream) continue;
    const std::vector<int>& ranks = graph.nodes[index].ranks;
    double begins = 0;
    for (const int rank : ranks) {
      reduction.start = std::max(reduction.start, launches[rank].next_start());
      begins = std::max({begins, reduction.start, launches[rank].reductions_end});
    }
    const double seconds =
        reduction_seconds(plan.shardings[reduction.bucket][0],
                          workload.buckets[reduction.bucket].size, workload.network);
    for (const int rank : ranks) {
      launches[rank].latest_reduction = reduction.start;
      launches[rank].reductions_end = begins + seconds;
    }
  }
}

}  // namespace stagecraft::lowering
