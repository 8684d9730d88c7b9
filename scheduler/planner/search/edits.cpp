#include "scheduler/planner/search/edits.h"

#include <algorithm>

#include "scheduler/planner/search/row_memory.h"

namespace stagecraft::planner {
namespace {

bool must_precede(const Op& one, const Op& other) {
  if (one.microbatch == other.microbatch) {
    const auto passes_on = [](OpKind kind) { return kind == OpKind::F || is_backward(kind); };
    return one.stage == other.stage || (passes_on(one.kind) && passes_on(other.kind));
  }
  if (one.stage != other.stage || !is_compute(one.kind) || !is_compute(other.kind)) return false;
  if (one.kind == OpKind::F || other.kind == OpKind::F) return one.kind == other.kind;
  return one.kind == other.kind || one.kind == OpKind::BW || other.kind == OpKind::BW;
}

// Adds an offload and a reload for the activation of `op`, unless it already has them. `cells` is a
// part of a row that includes the activation's backward. If its F is not in `cells`, the offload
// goes at the front.
bool add_offload(std::vector<Op>& cells, Op op, Random& random) {
  const int backward = find_backward(cells, 0, op);
  op.kind = OpKind::Reload;
  if (std::ranges::count(cells, op) > 0) return false;
  const auto forward = std::ranges::find(cells, Op{op.stage, op.microbatch, OpKind::F});
  const int offload = forward == cells.end() ? 0 : static_cast<int>(forward + 1 - cells.begin());
  constexpr int kLongestLead = 6;
  cells.insert(cells.begin() + std::max(offload, backward - random.below(kLongestLead)), op);
  cells.insert(cells.begin() + offload, {op.stage, op.microbatch, OpKind::Offload});
  return true;
}

// Whether the activation has been offloaded, or used by its backward, before that column.
bool has_left_before(std::span<const Op> row, int column, const Op& op) {
  while (--column >= 0) {
    if (same_activation(row[column], op)) return row[column].kind != OpKind::F;
  }
  return false;
}

}  // namespace

int propose_rotation(std::span<const Op> cells, Random& random, std::vector<Op>& rotated) {
  if (cells.size() == 1) return 0;
  const int count = 2 + random.below(std::ssize(cells) - 1);
  const int middle = 1 + random.below(count - 1);
  for (const Op& one : cells.first(middle)) {
    for (const Op& other : cells.subspan(middle, count - middle)) {
      if (must_precede(one, other)) return 0;
    }
  }
  rotated.resize(count);
  std::ranges::rotate_copy(cells.first(count), cells.begin() + middle, rotated.begin());
  return count;
}

int propose_edit(std::span<const Op> row, int first, const Problem& problem, bool fuses_to_delay,
                 Random& random, std::vector<Op>& edited) {
  const Op op = row[first];
  const Op weight = {op.stage, op.microbatch, OpKind::W};
  if (op.kind == OpKind::BW) {
    edited = {{op.stage, op.microbatch, OpKind::B}, weight};
    return 1;
  }
  const bool fuses = fuses_to_delay || problem.b_takes_memory(op.stage);
  if (op.kind == OpKind::B && fuses && row[first + 1] == weight) {
    edited = {{op.stage, op.microbatch, OpKind::BW}};
    return 2;
  }
  if (!problem.may_offload(op.stage) || (op.kind != OpKind::F && op.kind != OpKind::Offload))
    return 0;

  Op target = op;
  if (op.kind == OpKind::Offload) target.microbatch += random.below(3) - 1;
  if (target.microbatch < 0 || target.microbatch == problem.microbatches) return 0;
  const int own_backward = find_backward(row, first, op);
  const int target_backward = find_backward(row, first, target);
  if (target_backward == std::ssize(row)) return 0;
  if (target != op && has_left_before(row, first, target)) return 0;
  const int end = std::max(own_backward, target_backward) + 1;
  edited.assign(row.begin() + first, row.begin() + end);
  if (op.kind == OpKind::Offload) {
    std::erase_if(edited, [&](const Op& cell) {
      return !is_compute(cell.kind) && same_activation(cell, op);
    });
    if (target == op) return end - first;
  }
  return add_offload(edited, target, random) ? end - first : 0;
}

}  // namespace stagecraft::planner
