#include <algorithm>
#include <functional>
#include <map>
#include <span>
#include <stdexcept>
#include <utility>

#include "scheduler/lowering/graph.h"

namespace stagecraft::lowering {
namespace {

std::vector<int> topological_order(const Graph& graph) {
  const int count = static_cast<int>(graph.nodes.size());
  std::vector<std::vector<int>> followers(count);
  std::vector<std::size_t> unmet(count);
  std::vector<int> order;
  for (int node = 0; node < count; ++node) {
    unmet[node] = graph.nodes[node].after.size();
    if (unmet[node] == 0) order.push_back(node);
    for (const int earlier : graph.nodes[node].after) followers[earlier].push_back(node);
  }
  for (std::size_t next = 0; next < order.size(); ++next) {
    for (const int follower : followers[order[next]]) {
      if (--unmet[follower] == 0) order.push_back(follower);
    }
  }
  if (std::ssize(order) != count) throw std::logic_error("a table with a cycle reached lowering");
  return order;
}

// Starts each node once those it depends on have ended, and no earlier than it started before.
// `order` is topological, and stays so, since ties keep their places.
void sort_by_start(Graph& graph, std::vector<int>& order) {
  const auto work_of = [&](int node) -> Instruction& { return graph.nodes[node].instruction; };
  for (const int node : order) {
    Instruction& work = work_of(node);
    for (const int earlier : graph.nodes[node].after) {
      work.start = std::max(work.start, work_of(earlier).end);
    }
    work.end = work.start + graph.nodes[node].seconds;
  }
  std::ranges::stable_sort(
      order, {}, [&](int node) { return std::pair(work_of(node).phase, work_of(node).start); });
}

}  // namespace

std::vector<int> global_order(Graph& graph, const Plan& plan, const Workload& workload) {
  std::vector<int> order = topological_order(graph);
  sort_by_start(graph, order);
  if (workload.network.ordered_launches) {
    pace_reductions(graph, order, plan, workload);
    sort_by_start(graph, order);
  }
  return order;
}

std::vector<Program> project(const Graph& graph, const std::vector<int>& order) {
  std::vector<Program> programs(graph.last_compute.size());
  std::vector<std::vector<int>> index_of(graph.nodes.size());  // by node, then as its ranks
  for (int position = 0; position < std::ssize(order); ++position) {
    const Node& node = graph.nodes[order[position]];
    for (std::size_t side = 0; side < node.ranks.size(); ++side) {
      const int rank = node.ranks[side];
      Instruction instruction = node.instruction;
      instruction.position = position;
      if (instruction.collective == Collective::send) {
        instruction.collective = side == 0 ? Collective::send : Collective::receive;
        instruction.peer = node.ranks[1 - side];
        const std::size_t messages = instruction.sizes.size();
        const auto own = std::span(node.instruction.operands).subspan(side * messages, messages);
        instruction.operands.assign(own.begin(), own.end());
      }
      for (const int earlier : node.after) {
        const std::vector<int>& ranks = graph.nodes[earlier].ranks;
        const auto here = std::ranges::find(ranks, rank);
        if (here != ranks.end())
          instruction.waits.push_back(index_of[earlier][here - ranks.begin()]);
      }
      index_of[order[position]].push_back(static_cast<int>(programs[rank].instructions.size()));
      programs[rank].instructions.push_back(std::move(instruction));
    }
  }
  return programs;
}

void prune_waits(Program& program) {
  std::vector<Instruction>& instructions = program.instructions;
  std::map<std::pair<int, int>, int> reached;  // by waiting and awaited stream: the latest so far
  for (Instruction& instruction : instructions) {
    std::vector<int> candidates = std::exchange(instruction.waits, {});
    std::ranges::sort(candidates, std::greater{});
    for (const int earlier : candidates) {
      const int stream = instructions[earlier].stream;
      if (stream == instruction.stream) continue;
      int& latest = reached.try_emplace({instruction.stream, stream}, -1).first->second;
      if (earlier <= latest) continue;
      latest = earlier;
      instruction.waits.push_back(earlier);
      instructions[earlier].awaited = true;
    }
  }
}

}  // namespace stagecraft::lowering
