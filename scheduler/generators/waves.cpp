// Chimera and Hanayo run microbatches in units of one for each rank. Microbatches that travel in
// the same direction are two time slots apart, which leaves every other slot for those that travel
// the other way.

#include "scheduler/generators/fill_gaps.h"
#include "scheduler/generators/generators.h"
#include "scheduler/generators/slots.h"

namespace stagecraft::generators {

// Even microbatches go down the ranks and odd ones up, each way as 1F1B. As in the paper, the order
// is the one in which a forward and a backward take a slot each.
Table chimera(const Problem& problem) {
  const int unit = problem.ranks + problem.ranks % 2;
  const int last = problem.stages - 1;
  return sort_by_slot(problem, {OpKind::F, OpKind::BW}, [&](const Op& op) {
    const int entry = op.microbatch / unit * 2 * unit + op.microbatch % unit / 2 * 2;
    const int step = op.kind == OpKind::F ? op.stage : 2 * last + 1 - op.stage;
    return Slot{op.microbatch % 2 == 0 ? op.stage : last - op.stage, entry + step};
  });
}

// The order assumes that a backward takes two slots. Where the waves leave a rank waiting, it runs
// a later op early, using no more memory than one unit of microbatches needs.
Table hanayo(const Problem& problem) {
  const std::int64_t stages = problem.stages;
  Table table = sort_by_slot(problem, {OpKind::F, OpKind::B}, [&](const Op& op) {
    const std::int64_t unit_start = op.microbatch / problem.ranks * 3 * stages;
    const int in_unit = op.microbatch % problem.ranks;
    const std::int64_t time = op.kind == OpKind::F
                                  ? 2 * in_unit + op.stage
                                  : stages + 2 * (2 * in_unit + stages - 1 - op.stage);
    return Slot{problem.zigzag_rank(op.stage), unit_start + time};
  });

  constexpr int kMaxFilledChunks = 128;  // filling slows with the chunks, and its gain fades
  if (problem.chunks <= kMaxFilledChunks) {
    Problem in_slots = problem;
    in_slots.costs = {{{.f = 1, .b = 2, .w = 0, .held_after_f = 1, .held_after_b = 0}}};
    const FillPolicy policy = {static_cast<double>(stages), std::vector(problem.ranks, kInfinity)};
    table = fill_gaps(table, in_slots, policy).table;
  }
  for (std::vector<Op>& row : table.rows) {
    std::erase_if(row, [](const Op& op) { return op.kind == OpKind::W; });
    for (Op& op : row) op.kind = op.kind == OpKind::F ? OpKind::F : OpKind::BW;
  }
  return table;
}

}  // namespace stagecraft::generators
