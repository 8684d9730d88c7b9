#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <stdexcept>

#include "scheduler/lowering/graph.h"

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

std::vector<std::set<int>> ranks_of_layers(const Placement& placement) {
  std::vector<std::set<int>> ranks_of(placement[0].size());
  for (const std::vector<int>& rank_of : placement) {
    for (std::size_t layer = 0; layer < rank_of.size(); ++layer)
      ranks_of[layer].insert(rank_of[layer]);
  }
  return ranks_of;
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
            .links = links_of(placement),
            .shardings = shard_buckets(workload, mesh, ranks_of_layers(placement)),
            .norm_tiles = workload.norm_tiles(mesh),
            .weight_element_bytes = workload.weight_element_bytes,
            .channels = options.offload.channels};

  lowering::Graph graph = lowering::expand(table, split, placement, workload, plan);
  lowering::add_step_end(graph, plan, workload);
  plan.programs = lowering::project(graph, lowering::global_order(graph, plan, workload));
  for (int rank = 0; rank < table.ranks(); ++rank) {
    lowering::fit_in_memory(plan, rank, table.rows[rank], workload, options, graph.value_bytes);
    // A prefix is issued while the step before still runs. The compute stream's `begin` follows
    // that step, so the prefix's work on other streams waits for `begin`.
    for (Instruction& instruction : plan.programs[rank].instructions) {
      if (instruction.phase == Phase::prefix) instruction.waits.push_back(0);
    }
    lowering::prune_waits(plan.programs[rank]);
  }
  return plan;
}

}  // namespace stagecraft
