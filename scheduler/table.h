#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace stagecraft {

// F is the forward pass. B computes the gradient of the stage's input, W the gradients of its
// weights, and BW both. Offload moves the activations that F saved out of the device's memory, and
// Reload brings them back for B or BW.
enum class OpKind : std::uint8_t { F, B, W, BW, Offload, Reload };

constexpr bool is_compute(OpKind kind) { return kind <= OpKind::BW; }

struct Op {
  int stage;
  int microbatch;
  OpKind kind;

  bool operator==(const Op&) const = default;
};

// A schedule, with one row for each rank that lists the rank's ops in order. All ops of one stage
// and microbatch are in the same row. Different microbatches may run a stage in different rows, and
// each of those ranks then holds a copy of the stage's weights.
//
// Offloads and reloads run in parallel with the compute ops, on the rank's channel, which is its
// path to offload storage. Each starts when both the previous compute op and the previous offload
// or reload in its row have ended. The only compute op that waits for the channel is a B or BW
// whose activations are being reloaded.
struct Table {
  int stages = 0;
  int microbatches = 0;
  std::vector<std::vector<Op>> rows;

  int ranks() const { return static_cast<int>(rows.size()); }
  bool operator==(const Table&) const = default;
};

bool has_offloads(const Table& table);

std::string_view name_of(OpKind kind);
// The op in the papers' spelling, such as "2BW7" or "0OFFLOAD3".
std::string to_string(const Op& op);

inline constexpr int kMaxRanks = 1 << 16;
inline constexpr std::int64_t kMaxForwards = 1 << 24;  // stages times microbatches

// Throws std::invalid_argument unless a table of this size is allowed.
void check_table_size(std::int64_t ranks, std::int64_t stages, std::int64_t microbatches);

// Throws std::invalid_argument, naming the row and column, unless the table is valid. In a valid
// table, every stage and microbatch has an F and then either a BW or a B and a W, all in one row.
// An offload and then its reload may come between the F and the B or BW. No row is empty, and the
// rows cannot deadlock.
void validate(const Table& table);

// The same check, with messages that name each cell as the table's source file does.
using CellNamer = std::function<std::string(int rank, std::size_t index)>;
void validate(const Table& table, const CellNamer& name_cell);

}  // namespace stagecraft
