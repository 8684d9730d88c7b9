#pragma once

#include <cstdint>
#include <vector>

#include "scheduler/lowering/plan.h"

// The dependency graph of one pipeline's step, and the functions that build a plan from it. In this
// namespace, a rank is an index along the pipeline.
namespace stagecraft::lowering {

// Work that one rank does, or that several do together. An exchange is one node for all the ranks
// in it, which is what lets a single order over the nodes rule out deadlock.
struct Node {
  // Its operands are values, which later become offsets. A hop is a `send`, with the sender's
  // values and then the receiver's.
  Instruction instruction;
  std::vector<int> ranks;  // for a hop: from, to
  std::vector<int> after;  // nodes that must end first
  double seconds = 0;      // an estimate, which shapes the order but never the result
};

struct Graph {
  std::vector<Node> nodes;
  std::vector<std::int64_t> value_bytes;  // a value is one tensor's life on one rank
  std::vector<int> last_compute;          // by rank: the end of its compute stream so far
  // By rank and layer: the last node of any backward, after which the layer's gradients are whole.
  std::vector<std::vector<int>> last_backward;
  Phase phase = Phase::body;  // of the nodes that are added from here on

  int add(Node node) {
    node.instruction.phase = phase;
    nodes.push_back(std::move(node));
    return static_cast<int>(nodes.size()) - 1;
  }

  // Appends to a rank's compute stream.
  int add_compute(int rank, Node node) {
    node.ranks = {rank};
    if (last_compute[rank] >= 0) node.after.push_back(last_compute[rank]);
    return last_compute[rank] = add(std::move(node));
  }
};

// By microbatch and layer: the rank that runs it.
using Placement = std::vector<std::vector<int>>;

// Turns each op into the instructions of its stage's layers, and adds a hop wherever a microbatch's
// next layer is on another rank.
Graph expand(const Table& table, const std::vector<int>& split, const Placement& placement,
             const Workload& workload, const Plan& plan);

// Adds all that follows the layers: reductions, the totals and, when training, the optimizer.
void add_step_end(Graph& graph, const Plan& plan, const Workload& workload);

// Estimates each node's times. Returns the nodes by phase and start, each after those it depends
// on.
std::vector<int> global_order(Graph& graph, const Plan& plan, const Workload& workload);

// Under ordered launches, an exchange that is issued behind a queue of reductions waits for all but
// the last of them. This moves the estimated start of each reduction past every other exchange that
// is due before the reductions ahead of it will have ended. `order` has the nodes by start.
void pace_reductions(Graph& graph, const std::vector<int>& order, const Plan& plan,
                     const Workload& workload);

// Each rank's part of the order, with a wait for each of its own nodes that another depends on.
std::vector<Program> project(const Graph& graph, const std::vector<int>& order);

// Assigns the buffers of one rank's program, whose operands are still values, and adds the copies
// that its row, the policy and the limit call for. Copies involve no other rank, so they may stand
// anywhere in the global order.
void fit_in_memory(Plan& plan, int rank, const std::vector<Op>& row, const Workload& workload,
                   const StepOptions& options, std::vector<std::int64_t>& value_bytes);

// Removes the waits that an earlier one already covers, and marks the instructions that are
// awaited.
void prune_waits(Program& program);

}  // namespace stagecraft::lowering
