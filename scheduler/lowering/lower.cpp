#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <stdexcept>

#include "scheduler/lowering/graph.h"
#include "scheduler/lowering/offload/fit.h"

namespace stagecraft {
namespace {

using lowering::Placement;

constexpr std::int64_t kMostLayerVisits = std::int64_t{1} << 21;  // about 4 GB of graph

Placement place(const Table& table, const std::vector<int>& split) {
  Placement placement(table.microbatches, std::vector<int>(split.back()));
  for (int rank = 0; rank < table.ranks(); ++rank) {
    for (const Op& op : table.rows[rank]) {
      const auto layers = placement[op.microbatch].begin();
      std::fill(layers + split[op.stage], layers + split[op.stage + 1], rank);
    }
  }
  return placement;
}

std::vector<Link> links_of(const Placement& placement) {
  std::set<Link> links;
  for (const std::vector<int>& rank_of : placement) {
    for (std::size_t layer = 0; layer + 1 < rank_of.size(); ++layer) {
      if (rank_of[layer] == rank_of[layer + 1]) continue;
      links.insert({rank_of[layer], rank_of[layer + 1]});
      links.insert({rank_of[layer + 1], rank_of[layer]});
    }
  }
  return {links.begin(), links.end()};
}

// Holders go by replica and then by layer, an order that no split or one-way schedule changes.
void share_groups(Plan& plan, const Placement& placement, const Workload& workload) {
  std::vector<std::set<int>> ranks_of(workload.layers.size());
  for (const std::vector<int>& rank_of : placement) {
    for (std::size_t layer = 0; layer < rank_of.size(); ++layer)
      ranks_of[layer].insert(rank_of[layer]);
  }
  plan.sharing.resize(workload.bucket_sizes.size());
  for (int replica = 0; replica < plan.mesh.data; ++replica) {
    for (int layer = 0; layer < std::ssize(workload.layers); ++layer) {
      for (const int bucket : workload.layers[layer].buckets) {
        for (const int rank : ranks_of[layer]) {
          plan.sharing[bucket].holders.push_back({replica * plan.mesh.pipeline + rank, layer});
        }
      }
    }
  }

  for (std::size_t bucket = 0; bucket < plan.sharing.size(); ++bucket) {
    Sharing& sharing = plan.sharing[bucket];
    const std::int64_t size = workload.bucket_sizes[bucket];
    const std::int64_t blocks = workload.norm_tiles_in(size);
    sharing.first_block = plan.norm_tiles;
    plan.norm_tiles += blocks;
    std::set<int> ranks;
    for (const Sharing::Holder& holder : sharing.holders) ranks.insert(holder.rank);
    const auto edge = [&](std::int64_t shard) {
      return std::min(size, blocks * shard / std::ssize(ranks) * workload.block_size);
    };
    for (const int rank : ranks) {
      const std::int64_t shard = std::ssize(sharing.shards);
      sharing.shards.push_back({rank, edge(shard), edge(shard + 1) - edge(shard)});
    }
  }
}

}  // namespace

Plan lower(const Table& table, const std::vector<int>& split, const Workload& workload,
           const Mesh& mesh, Purpose purpose, const StepOptions& options) {
  if (table.microbatches * std::ssize(workload.layers) > kMostLayerVisits) {
    throw std::invalid_argument(fmt::format(
        "a step takes {} microbatches through {} half-blocks, but their product may be at most {}; "
        "use fewer, larger microbatches",
        table.microbatches, workload.layers.size(), kMostLayerVisits));
  }
  const Placement placement = place(table, split);
  Plan plan{.purpose = purpose,
            .sync = options.sync,
            .mesh = mesh,
            .microbatches = table.microbatches,
            .programs = std::vector<Program>(table.ranks()),
            .links = links_of(placement),
            .channels = options.offload.channels};
  share_groups(plan, placement, workload);

  lowering::Graph graph = lowering::expand(table, split, placement, workload, plan);
  lowering::add_transfers(graph, plan.links, workload);
  lowering::add_step_end(graph, plan, placement);
  plan.programs = lowering::project(graph, lowering::global_order(graph, plan, workload));
  for (int rank = 0; rank < table.ranks(); ++rank) {
    lowering::fit_in_memory(plan, rank, table.rows[rank], workload, options, graph.value_bytes);
    // A prefix is issued while the step before still runs, which only the compute stream outwaits.
    for (Instruction& instruction : plan.programs[rank].instructions) {
      if (instruction.phase == Phase::prefix) instruction.waits.push_back(0);
    }
    lowering::prune_waits(plan.programs[rank]);
  }
  return plan;
}

}  // namespace stagecraft
