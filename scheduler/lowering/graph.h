#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "scheduler/lowering/plan.h"

// The dependency graph of one pipeline's step, and the passes that build a plan from it.
namespace stagecraft::lowering {

// Work that one rank does, or that several do together. A transfer is one node for both its ends,
// which is what lets a single order over the nodes rule out deadlock.
struct Node {
  // Its operands are still values, not offsets. A transfer has the action `send`, and the
  // sender's value, then the receiver's.
  Instruction instruction;
  std::vector<int> ranks;  // of a transfer: from, to
  std::vector<int> after;  // nodes that must end first
  double seconds = 0;      // an estimate, which shapes the order but never the result
};

struct Graph {
  std::vector<Node> nodes;
  std::vector<std::int64_t> value_bytes;  // a value is one tensor's life on one rank
  std::vector<int> last_compute;          // by rank: the end of its compute stream so far
  // By microbatch, layer and pass: the step's node, or -1.
  std::vector<std::vector<std::array<int, 3>>> steps;

  int add(Node node) {
    nodes.push_back(std::move(node));
    return static_cast<int>(nodes.size()) - 1;
  }

  // Appends to a rank's compute stream.
  int add_compute(int rank, Node node) {
    node.ranks = {rank};
    if (last_compute[rank] >= 0) node.after.push_back(last_compute[rank]);
    return last_compute[rank] = add(std::move(node));
  }

  std::int64_t add_value(std::int64_t bytes) {
    value_bytes.push_back(bytes);
    return std::ssize(value_bytes) - 1;
  }
};

// By microbatch and layer: the rank that runs it.
using Placement = std::vector<std::vector<int>>;

// Turns each op into a step for each layer of its stage, with the values that the step touches.
Graph expand(const Table& table, const std::vector<int>& split, const Placement& placement,
             const Workload& workload, const Plan& plan);

// Adds a transfer wherever a microbatch's next layer is on another rank.
void add_transfers(Graph& graph, const std::vector<Link>& links, const Workload& workload);

// Adds all that follows the layers: reductions, the totals and, when training, the optimizer.
void add_step_end(Graph& graph, const Plan& plan, const Placement& placement);

// Estimates each node's times, and gives the nodes by phase and start, each after those it depends
// on.
std::vector<int> global_order(Graph& graph, const Plan& plan, const Workload& workload);

// Under ordered launches, a transfer that is issued behind a queue of reductions waits for all but
// the last of them. This moves the estimated start of each reduction past every transfer that is
// due before the reductions ahead of it will have ended. `order` has the nodes by start.
void pace_reductions(Graph& graph, const std::vector<int>& order, const Plan& plan,
                     const Workload& workload);

// Each rank's part of the order, with a wait for each of its own nodes that another depends on.
std::vector<Program> project(const Graph& graph, const std::vector<int>& order);

// Leaves only the waits that order anything, and marks what they wait for.
void prune_waits(Program& program);

}  // namespace stagecraft::lowering
