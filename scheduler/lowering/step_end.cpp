#include <algorithm>
#include <map>
#include <numeric>
#include <span>

#include "scheduler/lowering/graph.h"

namespace stagecraft::lowering {
namespace {

bool spans_ranks(const Sharing& sharing) { return sharing.shards.size() > 1; }

// The first replica's ranks that hold the bucket.
std::vector<int> holding_ranks(const Sharing& sharing, int pipeline_ranks) {
  std::vector<int> ranks;
  for (const Sharing::Shard& shard : sharing.shards) {
    if (shard.rank < pipeline_ranks) ranks.push_back(shard.rank);
  }
  return ranks;
}

// Each holder's last W, which completes its gradient. A rank's later steps have higher numbers.
std::vector<int> last_writers(const Graph& graph, const Sharing& sharing,
                              const Placement& placement) {
  std::vector<int> writers;
  for (const Sharing::Holder& holder : sharing.holders) {
    if (holder.rank >= std::ssize(graph.last_compute)) break;
    int last = -1;
    for (std::size_t microbatch = 0; microbatch < placement.size(); ++microbatch) {
      if (placement[microbatch][holder.layer] != holder.rank) continue;
      last = std::max(last, graph.steps[microbatch][holder.layer][static_cast<int>(Pass::W)]);
    }
    writers.push_back(last);
  }
  return writers;
}

// A bucket on several ranks is reduced on its own stream as soon as it is complete, beside the rest
// of the step. Returns those nodes, by bucket.
std::map<int, int> add_reductions(Graph& graph, const Plan& plan, const Placement& placement) {
  std::map<int, int> exchanges;
  for (int bucket = 0; bucket < std::ssize(plan.sharing); ++bucket) {
    const Sharing& sharing = plan.sharing[bucket];
    if (!spans_ranks(sharing)) {
      graph.add_compute(sharing.shards[0].rank, {{.action = Action::reduce, .bucket = bucket}});
      continue;
    }
    exchanges[bucket] = graph.add(
        {.instruction = {.action = Action::reduce, .stream = kReductionStream, .bucket = bucket},
         .ranks = holding_ranks(sharing, plan.mesh.pipeline),
         .after = last_writers(graph, sharing, placement)});
  }
  return exchanges;
}

// Groups on several ranks go first, so that sharing them overlaps the other updates. A guess takes
// them last, since it alone must wait for their reductions, which are by bucket.
void add_updates(Graph& graph, const Plan& plan, Action action,
                 const std::map<int, int>& reductions) {
  std::vector<int> buckets(plan.sharing.size());
  std::iota(buckets.begin(), buckets.end(), 0);
  std::ranges::stable_partition(buckets, [&](int bucket) {
    return spans_ranks(plan.sharing[bucket]) == (action == Action::update);
  });
  for (const int bucket : buckets) {
    Node share{
        .instruction = {.action = Action::share, .stream = kReductionStream, .bucket = bucket},
        .ranks = holding_ranks(plan.sharing[bucket], plan.mesh.pipeline)};
    for (const int rank : share.ranks) {
      Node update{.instruction = {.action = action, .bucket = bucket}};
      if (reductions.contains(bucket)) update.after = {reductions.at(bucket)};
      share.after.push_back(graph.add_compute(rank, std::move(update)));
    }
    if (spans_ranks(plan.sharing[bucket])) graph.add(std::move(share));
  }
}

// The host waits for `finish` alone, so it must follow all that the rank has on other streams.
void add_finish(Graph& graph) {
  std::vector<std::vector<int>> elsewhere(graph.last_compute.size());
  for (int node = 0; node < std::ssize(graph.nodes); ++node) {
    if (graph.nodes[node].instruction.stream == kComputeStream) continue;
    for (const int rank : graph.nodes[node].ranks) elsewhere[rank].push_back(node);
  }
  for (int rank = 0; rank < std::ssize(elsewhere); ++rank) {
    graph.add_compute(rank, {.instruction = {.action = Action::finish}, .after = elsewhere[rank]});
  }
}

template <typename Add>
void add_in_phase(Graph& graph, Phase phase, const Add& add) {
  const std::size_t first = graph.nodes.size();
  add();
  for (Node& node : std::span(graph.nodes).subspan(first)) node.instruction.phase = phase;
}

// The verdict stays off the compute stream, which by then may have the next step's prefix.
void add_post_validation(Graph& graph, const Plan& plan, Node totals,
                         const std::map<int, int>& reductions) {
  add_updates(graph, plan, Action::guess, reductions);
  add_finish(graph);
  std::vector<int> verdicts;
  add_in_phase(graph, Phase::verdict, [&] {
    const int summed = graph.add(std::move(totals));
    for (int rank = 0; rank < plan.mesh.pipeline; ++rank) {
      verdicts.push_back(
          graph.add({.instruction = {.action = Action::publish, .stream = kReductionStream},
                     .ranks = {rank},
                     .after = {summed}}));
    }
  });
  add_in_phase(graph, Phase::commit, [&] {
    const std::size_t first = graph.nodes.size();
    add_updates(graph, plan, Action::update, {});
    for (Node& node : std::span(graph.nodes).subspan(first))
      node.after.push_back(verdicts[node.ranks[0]]);
    add_finish(graph);
  });
}

}  // namespace

void add_step_end(Graph& graph, const Plan& plan, const Placement& placement) {
  const bool training = plan.purpose == Purpose::train;
  Node totals{.instruction = {.action = Action::sum_totals, .stream = kReductionStream}};
  std::map<int, int> reductions;
  if (training) reductions = add_reductions(graph, plan, placement);
  for (const auto& [bucket, node] : reductions) totals.after.push_back(node);
  for (int rank = 0; rank < plan.mesh.pipeline; ++rank) {
    totals.ranks.push_back(rank);
    totals.after.push_back(graph.last_compute[rank]);
  }
  if (plan.sync == OptimizerSync::post_validate) {
    return add_post_validation(graph, plan, std::move(totals), reductions);
  }
  const int summed = graph.add(std::move(totals));
  for (int rank = 0; rank < plan.mesh.pipeline; ++rank) {
    graph.add_compute(rank, {.instruction = {.action = Action::publish}, .after = {summed}});
  }
  if (training) add_updates(graph, plan, Action::update, {});
  add_finish(graph);
}

}  // namespace stagecraft::lowering
