#include "scheduler/files/transfers.h"

#include <fmt/core.h>

#include <map>
#include <stdexcept>

namespace stagecraft {
namespace {

using Verb = Cell::Verb;

[[noreturn]] void refuse(const Entry& entry, const std::string& fault) {
  throw std::invalid_argument(
      fmt::format("{} {}; correct that, or remove all sends and receives, which are optional",
                  entry.name(), fault));
}

void check_row(const std::vector<Entry>& row, const auto& is_elsewhere) {
  std::map<Cell, const Entry*> received;  // receives that no op has used yet
  std::map<Cell, const Entry*> unsent;    // sends that are still due, each with its producing op
  for (const Entry& entry : row) {
    const auto [stage, microbatch, verb] = entry.cell;
    if (verb == Verb::RecvF || verb == Verb::RecvB) {
      if (!received.emplace(entry.cell, &entry).second) {
        refuse(entry, "repeats a receive");
      }
    } else if (verb == Verb::SendF || verb == Verb::SendB) {
      if (unsent.erase(entry.cell) == 0) {
        refuse(entry, "follows no op whose result has yet to leave this rank");
      }
    } else if (entry.cell.computes() && verb != Verb::W) {
      const bool forward = verb == Verb::F;
      const int step = forward ? 1 : -1;
      const Cell receive = {stage, microbatch, forward ? Verb::RecvF : Verb::RecvB};
      if (is_elsewhere(stage - step, microbatch) && received.erase(receive) == 0) {
        refuse(entry, fmt::format("has no {} before it", to_string(receive)));
      }
      if (is_elsewhere(stage + step, microbatch)) {
        unsent[{stage, microbatch, forward ? Verb::SendF : Verb::SendB}] = &entry;
      }
    }
  }
  if (!received.empty()) refuse(*received.begin()->second, "brings nothing that a later op needs");
  if (!unsent.empty()) {
    const auto& [send, maker] = *unsent.begin();
    refuse(*maker, fmt::format("has no {} after it", to_string(send)));
  }
}

}  // namespace

void check_transfers(const Table& table, const std::vector<std::vector<Entry>>& rows) {
  std::vector<int> holders(static_cast<std::size_t>(table.stages) * table.microbatches);
  for (int rank = 0; rank < table.ranks(); ++rank) {
    for (const Op& op : table.rows[rank])
      holders[op.stage * table.microbatches + op.microbatch] = rank;
  }
  for (int rank = 0; rank < table.ranks(); ++rank) {
    check_row(rows[rank], [&](int stage, int microbatch) {
      return stage >= 0 && stage < table.stages &&
             holders[stage * table.microbatches + microbatch] != rank;
    });
  }
}

}  // namespace stagecraft
