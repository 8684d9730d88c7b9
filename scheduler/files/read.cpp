#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstring>
#include <optional>
#include <stdexcept>

#include "scheduler/files/cell.h"
#include "scheduler/files/csv.h"
#include "scheduler/files/table_file.h"
#include "scheduler/files/text.h"
#include "scheduler/files/transfers.h"
#include "scheduler/schedules.h"

namespace stagecraft {
namespace {

using Verb = Cell::Verb;

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return std::isalpha(static_cast<unsigned char>(c)) != 0 || c == '_'; }

// Quotes a cell for a message, in a form that is short and safe to print on a terminal.
std::string name_of(const CsvCell& cell) {
  constexpr std::size_t kShown = 40;
  std::string text(cell.text.substr(0, kShown));
  std::ranges::replace_if(
      text, [](char c) { return c < ' ' || c > '~'; }, '?');
  return fmt::format("'{}{}' (row {}, column {})", text, cell.text.size() > kShown ? "..." : "",
                     cell.row, cell.column);
}

// Whether a cell begins like an op, as "0F1junk" and "2X0" do. Such a cell is a typo, not a title.
bool resembles_op(std::string_view text) {
  if (lower_case(text).starts_with("1f1b")) return false;
  if (text.starts_with('(')) text.remove_prefix(1);
  const auto letters = std::ranges::find_if_not(text, is_digit);
  const auto microbatch = std::find_if_not(letters, text.end(), is_letter);
  return letters != text.begin() && microbatch != letters && microbatch != text.end() &&
         is_digit(*microbatch);
}

// The number in a label such as "3", "Rank 3:" or "gpu_3".
std::optional<int> label_number(std::string_view text) {
  if (text.ends_with(':')) text.remove_suffix(1);
  const auto digits = std::ranges::find_if(text, is_digit);
  constexpr int kMaxDigits = 6;
  if (digits == text.end() || text.end() - digits > kMaxDigits) return {};
  if (!std::all_of(digits, text.end(), is_digit)) return {};
  std::string word = lower_case({text.begin(), digits});
  std::erase_if(word, [](char c) { return std::strchr(" _-#=", c) != nullptr; });
  constexpr auto kWords = std::to_array<std::string_view>(
      {"", "r", "rank", "pp", "pprank", "gpu", "device", "dev", "worker", "stage", "row"});
  if (std::ranges::find(kWords, word) == kWords.end()) return {};
  return std::stoi(std::string(digits, text.end()));
}

// Sorts a file's rows into ranks, which have ops, and titles or notes, which have none.
class Sheet {
 public:
  struct Rank {
    std::optional<int> label;
    std::vector<Entry> entries;
  };

  void add(const CsvCell& cell) {
    const bool first_in_row = cell.row != row_;
    if (first_in_row) end_row();
    row_ = cell.row;
    if (first_in_row && cell.text.starts_with('#')) in_comment_ = true;
    if (in_comment_) return;

    const std::vector<Cell> parts = parse_cell(cell.text);
    for (const Cell& part : parts) {
      if (part.stage >= kMaxForwards || part.microbatch >= kMaxForwards) {
        throw std::invalid_argument(
            fmt::format("{} is past the limit of {} for stages times microbatches; correct it",
                        name_of(cell), kMaxForwards));
      }
      current_.entries.push_back({part, cell.row, cell.column});
    }
    if (parts.empty() && first_in_row) current_.label = label_number(cell.text);
    if (parts.empty() && !(first_in_row && current_.label)) {
      if (stray_.empty()) stray_ = name_of(cell);
      has_damaged_op_ = has_damaged_op_ || resembles_op(cell.text);
    }
    if (!stray_.empty() && (has_damaged_op_ || !current_.entries.empty())) {
      throw std::invalid_argument(fmt::format(
          "{} is not an op; write a stage, then F, I, W, B, BW, OFFLOAD or RELOAD, then a "
          "microbatch, as in 0F1",
          stray_));
    }
  }

  // Returns the ranks in the order of their labels if all have one, and otherwise in file order.
  std::vector<Rank> finish() {
    end_row();
    if (ranks_.empty()) {
      throw std::invalid_argument(
          "there are no ops; write one row for each rank, with cells such as 0F0,0B0");
    }
    if (std::ranges::all_of(ranks_, [](const Rank& rank) { return rank.label.has_value(); })) {
      std::ranges::stable_sort(ranks_, {}, &Rank::label);
      if (const auto twin = std::ranges::adjacent_find(ranks_, {}, &Rank::label);
          twin != ranks_.end()) {
        throw std::invalid_argument(
            fmt::format("rows {} and {} have the same label; give each rank one row",
                        twin[0].entries[0].row, twin[1].entries[0].row));
      }
    }
    return std::move(ranks_);
  }

 private:
  void end_row() {
    if (!current_.entries.empty()) ranks_.push_back(std::move(current_));
    current_ = {};
    stray_.clear();
    in_comment_ = false;
  }

  std::vector<Rank> ranks_;
  Rank current_;
  int row_ = 0;
  std::string stray_;  // the first cell of this row that is neither an op nor a label
  bool has_damaged_op_ = false;
  bool in_comment_ = false;
};

// B is the input gradient in a file that has W or BW cells and no I, and else the whole backward.
OpKind meaning_of_b(const std::vector<Sheet::Rank>& ranks) {
  OpKind kind = OpKind::BW;
  for (const Sheet::Rank& rank : ranks) {
    for (const Entry& entry : rank.entries) {
      if (entry.cell.verb == Verb::I) return OpKind::BW;
      if (entry.cell.verb == Verb::W || entry.cell.verb == Verb::BW) kind = OpKind::B;
    }
  }
  return kind;
}

// A stray large number is blamed on its own cell, before anything of its size is allocated.
void set_size(Table& table, const std::vector<Sheet::Rank>& ranks) {
  const Entry* last_stage = ranks[0].entries.data();
  const Entry* last_microbatch = last_stage;
  std::int64_t ops = 0;
  for (const Sheet::Rank& rank : ranks) {
    for (const Entry& entry : rank.entries) {
      if (entry.cell.stage > last_stage->cell.stage) last_stage = &entry;
      if (entry.cell.microbatch > last_microbatch->cell.microbatch) last_microbatch = &entry;
      ++ops;
    }
  }
  table.stages = last_stage->cell.stage + 1;
  table.microbatches = last_microbatch->cell.microbatch + 1;
  constexpr int kAlwaysChecked = 64;
  if (std::int64_t{table.stages} * table.microbatches > 2 * ops + kAlwaysChecked) {
    throw std::invalid_argument(fmt::format(
        "{} implies {} stages and {} implies {} microbatches, but there are only {} ops; number "
        "both from 0, without gaps",
        last_stage->name(), table.stages, last_microbatch->name(), table.microbatches, ops));
  }
}

}  // namespace

Table parse_table(std::string bytes) {
  if (bytes.starts_with("PK\x03\x04") || bytes.starts_with("\xD0\xCF\x11\xE0")) {
    throw std::invalid_argument("this is a workbook or an archive, not text; save it as CSV");
  }
  bytes = decode_text(bytes);
  Sheet sheet;
  visit_csv_cells(bytes, [&](const CsvCell& cell) { sheet.add(cell); });
  std::vector<Sheet::Rank> ranks = sheet.finish();
  std::vector<std::vector<Entry>> with_transfers;
  const auto has_transfers = [](const Sheet::Rank& rank) {
    return std::ranges::any_of(rank.entries, &Cell::transfers, &Entry::cell);
  };
  if (std::ranges::any_of(ranks, has_transfers)) {
    for (const Sheet::Rank& rank : ranks) with_transfers.push_back(rank.entries);
  }
  for (Sheet::Rank& rank : ranks) {
    const int row = rank.entries[0].row;
    std::erase_if(rank.entries, [](const Entry& entry) { return !entry.cell.is_op(); });
    if (rank.entries.empty()) {
      throw std::invalid_argument(
          fmt::format("row {} computes nothing; give each rank ops, or remove its row", row));
    }
  }

  Table table;
  set_size(table, ranks);
  const std::array kinds = {OpKind::F,  OpKind::B,       meaning_of_b(ranks), OpKind::W,
                            OpKind::BW, OpKind::Offload, OpKind::Reload};
  for (const Sheet::Rank& rank : ranks) {
    std::vector<Op>& row = table.rows.emplace_back();
    row.reserve(rank.entries.size());
    for (const Entry& entry : rank.entries) {
      const auto [stage, microbatch, verb] = entry.cell;
      row.push_back({stage, microbatch, kinds.at(static_cast<std::size_t>(verb))});
    }
  }
  validate(table, [&](int rank, std::size_t index) { return ranks[rank].entries[index].name(); });
  if (!with_transfers.empty()) check_transfers(table, with_transfers);
  return table;
}

Table read_table(const std::string& path) {
  try {
    return parse_table(read_bytes(path));
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument(fmt::format("{}: {}", path, error.what()));
  }
}

// No schedule's name has a dot or a slash.
bool names_table_file(const std::string& argument) {
  return argument.find_first_of("./") != std::string::npos;
}

}  // namespace stagecraft
