#include <algorithm>
#include <vector>

#include "scheduler/dataflow.h"
#include "scheduler/evaluate.h"
#include "scheduler/files/cell.h"
#include "scheduler/files/table_file.h"

namespace stagecraft {
namespace {

using Verb = Cell::Verb;
using Rows = std::vector<std::vector<Cell>>;

Cell cell_of(const Op& op, TableFormat format) {
  const bool papers = format == TableFormat::Papers;
  Verb verb = op.kind == OpKind::F ? Verb::F : Verb::W;
  if (op.kind == OpKind::B) verb = papers ? Verb::B : Verb::I;
  if (op.kind == OpKind::BW) verb = papers ? Verb::BW : Verb::B;
  if (!is_compute(op.kind)) verb = op.kind == OpKind::Offload ? Verb::Offload : Verb::Reload;
  return {op.stage, op.microbatch, verb};
}

// A send and its receive are appended to their rows together, so all ranks post transfers in one
// order. Ops are taken by their start times at equal costs, which puts each receive near its use.
Rows with_communication(const Table& table) {
  const Dataflow flow(table);
  Timeline timeline;
  evaluate(table, {}, &timeline);
  struct Placed {
    double start;
    int rank;
    Op op;
  };
  std::vector<Placed> ops;
  std::vector<int> receivers(flow.tensors(), Dataflow::kNone);
  for (int rank = 0; rank < table.ranks(); ++rank) {
    int latest = -1;  // the last compute op so far; an offload or a reload takes its start time
    for (const Op& op : table.rows[rank]) {
      if (is_compute(op.kind)) ++latest;
      ops.push_back({timeline.ranks[rank].ops[latest].start, rank, op});
      if (const int input = flow.input(op); input != Dataflow::kNone) receivers[input] = rank;
    }
  }
  std::ranges::stable_sort(ops, {}, &Placed::start);

  Rows rows(table.ranks());
  for (const auto& [start, rank, op] : ops) {
    rows[rank].push_back(cell_of(op, TableFormat::ComputeComms));
    const int output = flow.output(op);
    const int receiver = output == Dataflow::kNone ? rank : receivers[output];
    if (receiver == rank || receiver == Dataflow::kNone) continue;
    const bool forward = op.kind == OpKind::F;
    rows[rank].push_back({op.stage, op.microbatch, forward ? Verb::SendF : Verb::SendB});
    rows[receiver].push_back(
        {op.stage + (forward ? 1 : -1), op.microbatch, forward ? Verb::RecvF : Verb::RecvB});
  }
  return rows;
}

// Adds PyTorch's FSDP cells, which gather a stage's weights before its first op, and after its last
// op reduce the gradients and free the weights.
std::vector<Cell> with_stage_cells(const std::vector<Cell>& row, std::vector<int>& ops_left) {
  std::vector<Cell> result;
  for (const Cell& cell : row) {
    if (cell.computes() && ops_left[cell.stage]++ == 0) {
      result.push_back({cell.stage, 0, Verb::Unshard});
    }
  }
  for (const Cell& cell : row) {
    result.push_back(cell);
    if (cell.computes() && --ops_left[cell.stage] == 0) {
      result.push_back({cell.stage, 0, Verb::ReduceGrad});
      result.push_back({cell.stage, 0, Verb::Reshard});
    }
  }
  return result;
}

}  // namespace

std::string format_table(const Table& table, TableFormat format) {
  const bool communicates = format == TableFormat::ComputeComms;
  const Rows rows = communicates ? with_communication(table) : Rows();
  std::vector<int> ops_left(table.stages);  // all zero between rows
  std::string text;
  const auto append = [&](const Cell& cell) { (text += to_string(cell)) += ','; };
  for (int rank = 0; rank < table.ranks(); ++rank) {
    if (communicates) {
      std::ranges::for_each(with_stage_cells(rows[rank], ops_left), append);
    } else {
      for (const Op& op : table.rows[rank]) append(cell_of(op, format));
    }
    text.back() = '\n';
  }
  return text;
}

}  // namespace stagecraft
