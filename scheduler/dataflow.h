#pragma once

#include <cstddef>
#include <vector>

#include "scheduler/table.h"

namespace stagecraft {

// Numbers the tensors that pass between stages, so that their state can live in flat arrays. Each
// F makes an activation, and each B or BW a gradient.
class Dataflow {
 public:
  static constexpr int kNone = -1;

  explicit Dataflow(const Table& table)
      : stages_(table.stages), microbatches_(table.microbatches) {}

  int tensors() const { return 2 * stages_ * microbatches_; }

  int output(const Op& op) const {
    if (op.kind == OpKind::W || !is_compute(op.kind)) return kNone;
    return 2 * (op.stage * microbatches_ + op.microbatch) + (op.kind == OpKind::F ? 0 : 1);
  }

  // The tensor that the op takes from a neighbouring stage, or kNone.
  int input(const Op& op) const {
    const int source = op.kind == OpKind::F ? op.stage - 1 : op.stage + 1;
    if (source < 0 || source == stages_) return kNone;
    return output({source, op.microbatch, op.kind});
  }

 private:
  int stages_;
  int microbatches_;
};

// A gate lets the caller of `walk` hold ops back. The walk skips a rank whose next op the gate
// `holds`. When no rank can move, the walk calls `open`, which returns a rank to try again, or
// kNone to end the walk. This default gate holds nothing.
struct OpenGate {
  static bool holds(const Op& /*op*/) { return false; }
  static int open() { return Dataflow::kNone; }
};

// Calls visit(rank, op, sender) on each op, after the ops before it in its row and after the op
// that produces its input. `sender` is the producer's rank, or the op's own rank if it has no
// input. Returns the number of ops visited in each row, which is all of them unless the rows
// deadlock.
template <typename Visit, typename Gate = OpenGate>
std::vector<std::size_t> walk(const Table& table, Visit&& visit, Gate&& gate = {}) {
  struct Tensor {
    int producer = Dataflow::kNone;
    int waiter = Dataflow::kNone;
  };
  const Dataflow flow(table);
  std::vector<Tensor> tensors(flow.tensors());
  std::vector<std::size_t> visited(table.ranks());
  std::vector<int> runnable;
  runnable.reserve(table.ranks());
  for (int rank = table.ranks() - 1; rank >= 0; --rank) runnable.push_back(rank);

  while (true) {
    if (runnable.empty()) runnable.push_back(gate.open());
    const int rank = runnable.back();
    if (rank == Dataflow::kNone) break;
    runnable.pop_back();
    const std::vector<Op>& row = table.rows[rank];
    for (std::size_t& next = visited[rank]; next < row.size(); ++next) {
      const Op& op = row[next];
      const int input = flow.input(op);
      const int sender = input == Dataflow::kNone ? rank : tensors[input].producer;
      if (sender == Dataflow::kNone) {
        tensors[input].waiter = rank;
        break;
      }
      if (gate.holds(op)) break;
      visit(rank, op, sender);
      if (const int output = flow.output(op); output != Dataflow::kNone) {
        tensors[output].producer = rank;
        if (tensors[output].waiter != Dataflow::kNone) runnable.push_back(tensors[output].waiter);
      }
    }
  }
  return visited;
}

}  // namespace stagecraft
