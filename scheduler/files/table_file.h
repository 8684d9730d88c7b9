#pragma once

#include <cstdint>
#include <string>

#include "scheduler/table.h"

// Tables as PyTorch's schedule CSV; see docs/tables.md. read_table is in scheduler/schedules.h.
namespace stagecraft {

enum class TableFormat : std::uint8_t {
  Compute,       // PyTorch's compute_only
  ComputeComms,  // PyTorch's compute_comms, with sends, receives and its FSDP cells
  Papers,        // ops only; B is the input gradient, and BW is both gradients
};

// Parses and validates a file's bytes. Throws std::invalid_argument with the faulty row and column.
Table parse_table(std::string bytes);

std::string format_table(const Table& table, TableFormat format = TableFormat::Compute);

}  // namespace stagecraft
