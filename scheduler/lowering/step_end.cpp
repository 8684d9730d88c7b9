#include <algorithm>
#include <map>
#include <set>
#include <span>

#include "scheduler/lowering/graph.h"

namespace stagecraft::lowering {
namespace {

bool spans_ranks(const Plan& plan, int bucket) {
  return plan.shardings[bucket][0].shards.size() > 1;
}

// A node for the places along the pipeline that hold the bucket.
Node exchange_of_bucket(const Plan& plan, Collective collective, int bucket) {
  std::set<int> ranks;
  for (const Sharding::Shard& shard : plan.shardings[bucket][0].shards)
    ranks.insert(plan.mesh.index(shard.rank, Axis::pipeline));
  const Instruction exchange{.action = Action::exchange,
                             .collective = collective,
                             .stream = kReductionStream,
                             .bucket = bucket};
  return {exchange, {ranks.begin(), ranks.end()}};
}

// A bucket on several ranks is reduced on the reduction stream as soon as its holders' gradients
// are whole, beside the rest of the step. Returns those nodes, by bucket.
std::map<int, int> add_reductions(Graph& graph, const Plan& plan, const std::vector<int>& buckets) {
  std::map<int, int> reductions;
  for (const int bucket : buckets) {
    Node node = exchange_of_bucket(plan, Collective::reduce_scatter, bucket);
    if (!spans_ranks(plan, bucket)) {
      node.instruction.stream = kComputeStream;
      graph.add_compute(node.ranks[0], node);
      continue;
    }
    for (const auto& [rank, layer] : plan.shardings[bucket][0].holders) {
      if (plan.mesh.pipeline_of(rank) > 0) break;
      node.after.push_back(graph.last_backward[plan.mesh.index(rank, Axis::pipeline)][layer]);
    }
    reductions[bucket] = graph.add(std::move(node));
  }
  return reductions;
}

// A real update takes the buckets on several ranks first, so that their all-gathers overlap the
// other updates. A speculative one takes them last, because it has to wait for their `reductions`.
void add_updates(Graph& graph, const Plan& plan, std::vector<int> buckets, Action action,
                 const std::map<int, int>& reductions = {}) {
  std::ranges::stable_partition(
      buckets, [&](int bucket) { return spans_ranks(plan, bucket) == (action == Action::update); });
  for (const int bucket : buckets) {
    Node gather = exchange_of_bucket(plan, Collective::all_gather, bucket);
    for (const int rank : gather.ranks) {
      Node update{.instruction = {.action = action, .bucket = bucket}};
      if (reductions.contains(bucket)) update.after = {reductions.at(bucket)};
      gather.after.push_back(graph.add_compute(rank, std::move(update)));
    }
    if (spans_ranks(plan, bucket)) graph.add(std::move(gather));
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

// The norm check stays off the compute stream, which by then may have the next step's prefix.
void add_post_validation(Graph& graph, const Plan& plan, const std::vector<int>& buckets,
                         Node totals, const std::map<int, int>& reductions) {
  add_updates(graph, plan, buckets, Action::speculative_update, reductions);
  add_finish(graph);

  graph.phase = Phase::norm_check;
  const int summed = graph.add(std::move(totals));
  std::vector<int> norms(plan.mesh.pipeline);  // by rank
  for (int rank = 0; rank < plan.mesh.pipeline; ++rank) {
    norms[rank] =
        graph.add({.instruction = {.action = Action::take_norm, .stream = kReductionStream},
                   .ranks = {rank},
                   .after = {summed}});
  }

  graph.phase = Phase::commit;
  const std::size_t first = graph.nodes.size();
  add_updates(graph, plan, buckets, Action::update);
  for (Node& node : std::span(graph.nodes).subspan(first))
    node.after.push_back(norms[node.ranks[0]]);
  add_finish(graph);
}

}  // namespace

void add_step_end(Graph& graph, const Plan& plan, const Workload& workload) {
  graph.phase = Phase::body;
  std::vector<int> trained;
  for (int bucket = 0; bucket < plan.buckets(); ++bucket) {
    if (plan.purpose == Purpose::train && workload.buckets[bucket].trains)
      trained.push_back(bucket);
  }
  const std::map<int, int> reductions = add_reductions(graph, plan, trained);
  Node totals{.instruction = {.action = Action::sum_totals, .stream = kReductionStream}};
  for (const auto& [bucket, node] : reductions) totals.after.push_back(node);
  for (int rank = 0; rank < plan.mesh.pipeline; ++rank) {
    totals.ranks.push_back(rank);
    totals.after.push_back(graph.last_compute[rank]);
  }
  if (plan.sync == OptimizerSync::post_validate)
    return add_post_validation(graph, plan, trained, std::move(totals), reductions);
  const int summed = graph.add(std::move(totals));
  for (int rank = 0; rank < plan.mesh.pipeline; ++rank) {
    graph.add_compute(rank, {.instruction = {.action = Action::take_norm}, .after = {summed}});
  }
  add_updates(graph, plan, trained, Action::update);
  add_finish(graph);
}

}  // namespace stagecraft::lowering
