#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace stagecraft {

// What a cell of a table file says, before it is known which spelling the file uses.
struct Cell {
  enum class Verb : std::uint8_t {
    F,
    I,
    B,
    W,
    BW,
    Offload,
    Reload,
    SendF,
    RecvF,
    SendB,
    RecvB,
    Unshard,
    Reshard,
    ReduceGrad
  };

  int stage;
  int microbatch;  // 0 for a verb that takes none
  Verb verb;

  bool computes() const { return verb <= Verb::BW; }
  bool is_op() const { return verb <= Verb::Reload; }  // whether it becomes an Op of the Table
  bool transfers() const { return verb >= Verb::SendF && verb <= Verb::RecvB; }
  bool has_microbatch() const { return is_op() || transfers(); }
  auto operator<=>(const Cell&) const = default;
};

std::string to_string(const Cell& cell);

// A cell, and its place in the file.
struct Entry {
  Cell cell;
  int row;
  int column;

  std::string name() const;
};

// Returns one cell, or the parts of an OVERLAP_F_B cell, or nothing if the text is neither. Case
// and blanks do not matter. A number too large for an int reads as the largest int.
std::vector<Cell> parse_cell(std::string_view text);

}  // namespace stagecraft
