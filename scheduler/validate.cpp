#include <fmt/core.h>

#include <array>
#include <optional>
#include <stdexcept>

#include "scheduler/dataflow.h"
#include "scheduler/table.h"

namespace stagecraft {
namespace {

struct Cell {
  int rank;
  std::size_t index;
};

// The parts of a microbatch's work on a stage, as bits in the order in which they must run.
constexpr std::uint8_t kForward = 1;
constexpr std::uint8_t kInputGradient = 2;
constexpr std::uint8_t kWeightGradient = 4;
// An offload and a reload come as a pair or not at all, between the forward and the input gradient.
constexpr std::uint8_t kOffload = 8;
constexpr std::uint8_t kReload = 16;

std::uint8_t parts_of(OpKind kind) {
  constexpr std::array<std::uint8_t, 6> kByKind = {
      kForward, kInputGradient, kWeightGradient, kInputGradient | kWeightGradient,
      kOffload, kReload};
  return kByKind.at(static_cast<std::size_t>(kind));
}

// The part that must precede an op other than F, given the parts that are already `done`.
std::uint8_t part_before(OpKind kind, std::uint8_t done) {
  if (kind == OpKind::W) return kInputGradient;
  if (kind == OpKind::Reload) return kOffload;
  return (done & kOffload) != 0 ? kReload : kForward;
}

std::string_view name_of_part(std::uint8_t part) {
  if (part == kForward) return "forward pass";
  if (part == kOffload) return "offload";
  if (part == kReload) return "reload";
  return part == kInputGradient ? "input gradient" : "weight gradient";
}

class Validator {
 public:
  Validator(const Table& table, const CellNamer& name_cell)
      : table_(table),
        name_cell_(name_cell),
        progress_(static_cast<std::size_t>(table.stages) * table.microbatches) {}

  void run() {
    for (int rank = 0; rank < table_.ranks(); ++rank) {
      if (table_.rows[rank].empty()) {
        throw std::invalid_argument(
            fmt::format("row {} is empty; give each rank ops, or remove its row", rank + 1));
      }
      for (std::size_t index = 0; index < table_.rows[rank].size(); ++index) admit({rank, index});
    }
    for (int stage = 0; stage < table_.stages; ++stage) {
      for (int microbatch = 0; microbatch < table_.microbatches; ++microbatch) {
        check_complete(stage, microbatch);
      }
    }
    check_no_deadlock();
  }

 private:
  struct Progress {
    std::uint16_t rank = 0;
    std::uint8_t parts = 0;
  };
  static_assert(kMaxRanks - 1 <= UINT16_MAX);

  const Op& at(Cell cell) const { return table_.rows[cell.rank][cell.index]; }
  std::string name(Cell cell) const { return name_cell_(cell.rank, cell.index); }
  Progress& progress(int stage, int microbatch) {
    return progress_[stage * table_.microbatches + microbatch];
  }

  // Finds the cell that does any of these parts. It searches the whole table, so it is only for
  // error messages.
  std::optional<Cell> find(int stage, int microbatch, std::uint8_t parts) const {
    for (int rank = 0; rank < table_.ranks(); ++rank) {
      for (std::size_t index = 0; index < table_.rows[rank].size(); ++index) {
        const Op& op = at({rank, index});
        if (op.stage == stage && op.microbatch == microbatch && (parts_of(op.kind) & parts) != 0) {
          return Cell{rank, index};
        }
      }
    }
    return std::nullopt;
  }

  void admit(Cell cell) {
    const Op& op = at(cell);
    if (op.stage < 0 || op.stage >= table_.stages || op.microbatch < 0 ||
        op.microbatch >= table_.microbatches) {
      throw std::invalid_argument(
          fmt::format("{} is outside the table's {} stages and {} microbatches, which count from 0",
                      name(cell), table_.stages, table_.microbatches));
    }
    Progress& done = progress(op.stage, op.microbatch);
    const std::uint8_t parts = parts_of(op.kind);
    if ((done.parts & parts) != 0) {
      throw std::invalid_argument(
          fmt::format("{} repeats the work of {}; remove one of them", name(cell),
                      name(find(op.stage, op.microbatch, parts).value_or(cell))));
    }
    if (op.kind != OpKind::F) {
      const std::uint8_t needed = part_before(op.kind, done.parts);
      if ((done.parts & needed) == 0 || done.rank != cell.rank) refuse_early(cell, needed);
    }
    if (op.kind == OpKind::Offload && (done.parts & kInputGradient) != 0) {
      throw std::invalid_argument(fmt::format(
          "{} comes after its backward pass, {}; move it and its reload before that", name(cell),
          name(find(op.stage, op.microbatch, kInputGradient).value_or(cell))));
    }
    done.rank = cell.rank;
    done.parts |= parts;
  }

  [[noreturn]] void refuse_early(Cell cell, std::uint8_t needed) const {
    const std::optional<Cell> other = find(at(cell).stage, at(cell).microbatch, needed);
    if (!other) {
      throw std::invalid_argument(fmt::format("{} lacks its {}; add that earlier in the row",
                                              name(cell), name_of_part(needed)));
    }
    if (other->rank != cell.rank) {
      throw std::invalid_argument(fmt::format("{} is apart from its {}, {}; put them in one row",
                                              name(cell), name_of_part(needed), name(*other)));
    }
    throw std::invalid_argument(fmt::format("{} comes before its {}, {}; move it after that",
                                            name(cell), name_of_part(needed), name(*other)));
  }

  void check_complete(int stage, int microbatch) {
    const std::uint8_t parts = progress(stage, microbatch).parts;
    if ((parts & kWeightGradient) != 0) return;
    const bool has_input_gradient = (parts & kInputGradient) != 0;
    if (const auto last = find(stage, microbatch, has_input_gradient ? kInputGradient : kForward)) {
      throw std::invalid_argument(
          fmt::format("{} lacks its {}; add that later in the row", name(*last),
                      has_input_gradient ? "weight gradient" : "backward pass"));
    }
    std::optional<Cell> nearby = find(stage, microbatch == 0 ? 1 : microbatch - 1, kForward);
    if (!nearby) nearby = find(stage == 0 ? 1 : stage - 1, microbatch, kForward);
    throw std::invalid_argument(fmt::format(
        "stage {} has no ops for microbatch {}, and each of the {} stages must run all {} "
        "microbatches; add them{}",
        stage, microbatch, table_.stages, table_.microbatches,
        nearby ? ", as for " + name(*nearby) : ""));
  }

  // Each stuck rank waits for a stuck rank, so following the waits must close a cycle.
  void check_no_deadlock() {
    const std::vector<std::size_t> stuck_at = walk(table_, [](int, const Op&, int) {});
    int rank = 0;
    while (rank < table_.ranks() && stuck_at[rank] == table_.rows[rank].size()) ++rank;
    if (rank == table_.ranks()) return;

    const auto awaited = [&](int waiter) {
      const Op& op = at({waiter, stuck_at[waiter]});
      return Op{op.stage + (op.kind == OpKind::F ? -1 : 1), op.microbatch, op.kind};
    };
    const auto rank_of = [&](const Op& op) { return progress(op.stage, op.microbatch).rank; };
    for (int step = 0; step < table_.ranks(); ++step) rank = rank_of(awaited(rank));

    constexpr int kMaxLinksShown = 16;
    const int first = rank;
    std::string cycle;
    for (int link = 0; link == 0 || rank != first; ++link) {
      if (link == kMaxLinksShown) {
        cycle += "\n  and so on, back to the first";
        break;
      }
      const Cell waiter{rank, stuck_at[rank]};
      const Op op = awaited(rank);
      const Cell producer =
          find(op.stage, op.microbatch, parts_of(op.kind) & ~kWeightGradient).value_or(waiter);
      rank = producer.rank;
      cycle += fmt::format("\n  {} waits for {}", name(waiter), name(producer));
      if (producer.index != stuck_at[rank]) {
        cycle += ", which stands behind " + name({rank, stuck_at[rank]});
      }
    }
    throw std::invalid_argument("the table deadlocks; reorder a row to break this cycle:" + cycle);
  }

  const Table& table_;
  const CellNamer& name_cell_;
  std::vector<Progress> progress_;
};

}  // namespace

void validate(const Table& table, const CellNamer& name_cell) {
  check_table_size(table.ranks(), table.stages, table.microbatches);
  Validator(table, name_cell).run();
}

void validate(const Table& table) {
  validate(table, [&](int rank, std::size_t index) {
    return fmt::format("{} (row {}, column {})", to_string(table.rows[rank][index]), rank + 1,
                       index + 1);
  });
}

}  // namespace stagecraft
