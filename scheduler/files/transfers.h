#pragma once

#include <vector>

#include "scheduler/files/cell.h"
#include "scheduler/table.h"

namespace stagecraft {

// Throws std::invalid_argument unless each hop between ranks has one send after its producer and
// one receive before its consumer, and the rows have no other transfers. The table must be valid.
void check_transfers(const Table& table, const std::vector<std::vector<Entry>>& rows);

}  // namespace stagecraft
