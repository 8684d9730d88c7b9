#include "launch/commands/compare/report.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <functional>

#include "launch/text_table.h"
#include "runtime/units.h"

namespace stagecraft::compare {
namespace {

using Row = std::vector<std::string>;

std::string percent(double share) { return fmt::format("{:.1f}", 100 * share); }

std::string bubbles(const Figures& figures) {
  return fmt::format("{} /{:>5}",
                     figures.makespan ? percent(figures.bubble(*figures.makespan)) : "-",
                     percent(figures.bubble(figures.span)));
}

// A table with two rows of headings and a row for each entry, built a column at a time.
class Sheet {
 public:
  explicit Sheet(std::span<const Entry> entries) : entries_(entries), rows_(2 + entries.size()) {
    add("", "schedule", &Entry::label);
  }

  void add(std::string_view above, std::string_view heading,
           const std::function<std::string(const Entry&)>& cell) {
    rows_[0].emplace_back(above);
    rows_[1].emplace_back(heading);
    for (std::size_t i = 0; i < entries_.size(); ++i) rows_[2 + i].push_back(cell(entries_[i]));
  }

  // Adds a column for each level that some entry has.
  void add_levels(std::string_view above, const std::function<std::string(const Figures&)>& cell) {
    for (const Level level : kLevels) {
      const auto has = [&](const Entry& entry) { return entry.levels[level].has_value(); };
      if (std::ranges::none_of(entries_, has)) continue;
      add(above, kLevelNames[level],
          [&](const Entry& entry) { return has(entry) ? cell(*entry.levels[level]) : "-"; });
    }
  }

  std::string text() const { return text_table(rows_, 1) + '\n'; }

 private:
  std::span<const Entry> entries_;
  std::vector<Row> rows_;
};

std::string describe_times(std::span<const Entry> entries) {
  Sheet sheet(entries);
  sheet.add_levels("step", [](const Figures& figures) { return format_seconds(figures.step); });
  const auto error = [](const Entry& entry) {
    return fmt::format("{:+.1f}%", 100 * *entry.error());
  };
  if (entries[0].error()) sheet.add("", "error", error);
  sheet.add_levels("bubble %", bubbles);
  return sheet.text();
}

std::string describe_memory(std::span<const Entry> entries, double capacity) {
  Sheet sheet(entries);
  const auto add_largest = [&](std::string_view heading, const auto& part) {
    sheet.add("", heading, [&](const Entry& entry) {
      return format_bytes(std::invoke(part, std::ranges::max(entry.memory, {}, part)));
    });
  };
  sheet.add_levels("activations",
                   [](const Figures& figures) { return format_bytes(figures.peak_activations()); });
  add_largest("weights", &RankMemory::weights);
  add_largest("gradients", &RankMemory::gradients);
  add_largest("optimizer", &RankMemory::optimizer);
  add_largest("total", &RankMemory::total);
  sheet.add("", "", [&](const Entry& entry) {
    const std::int64_t total = std::ranges::max(entry.memory, {}, &RankMemory::total).total();
    return static_cast<double>(total) > capacity ? "does not fit" : "";
  });
  return sheet.text();
}

std::string describe_ranks(const Entry& entry) {
  const std::optional<Figures>& measured = entry.levels[kMeasured];
  std::vector<Row> rows = {
      {"rank", "weights", "gradients", "optimizer", "activations", "compute", "update", "wait"}};
  for (std::size_t rank = 0; rank < entry.memory.size(); ++rank) {
    const RankMemory& memory = entry.memory[rank];
    Row& row = rows.emplace_back(Row{std::to_string(rank), format_bytes(memory.weights),
                                     format_bytes(memory.gradients), format_bytes(memory.optimizer),
                                     format_bytes(memory.activations)});
    using Rank = StepSummary::Rank;
    for (double Rank::*time : {&Rank::compute, &Rank::optimizer, &Rank::wait}) {
      row.push_back(format_seconds(entry.levels[kSimulated]->ranks[rank].*time));
      if (measured) row.back() += " / " + format_seconds(measured->ranks[rank].*time);
    }
  }
  return fmt::format("{}, with --split {}; times are simulated{}\n{}\n", entry.label,
                     fmt::join(entry.split, ","), measured ? " / measured" : "",
                     text_table(rows, 1));
}

}  // namespace

std::string describe_sources(const Comparison& comparison) {
  std::vector<Row> rows = {{"model", comparison.model}, {"costs", comparison.costs}};
  if (!comparison.device.empty()) rows.push_back({"measured on", comparison.device});
  rows.push_back({"bubble", "by makespan / by span"});
  rows.push_back({"memory", "the largest on any rank"});
  for (const std::string& note : comparison.notes) rows.push_back({"note", note});
  return text_table(rows, 2) + '\n';
}

std::string describe_setting(const Setting& setting) {
  std::string text = fmt::format("ranks {}", setting.ranks);
  if (setting.replicas > 1) text += fmt::format(", replicas {}", setting.replicas);
  text +=
      fmt::format(", microbatches {} of size {}", setting.microbatches, setting.microbatch_size);
  if (setting.compute_speed != 1) text += fmt::format(", compute x{}", setting.compute_speed);
  if (setting.network_speed != 1) text += fmt::format(", network x{}", setting.network_speed);
  return text;
}

std::string describe_entries(std::span<const Entry> entries, double memory_bytes, bool per_rank) {
  std::vector<Entry> assessed;
  std::string refusals;
  for (const Entry& entry : entries) {
    if (entry.refusal.empty()) {
      assessed.push_back(entry);
    } else {
      refusals += fmt::format("{} is left out: {}\n", entry.label, entry.refusal);
    }
  }
  std::string text = fmt::format("== {}\n", describe_setting(entries[0].setting));
  if (!assessed.empty()) text += describe_times(assessed) + describe_memory(assessed, memory_bytes);
  for (const Entry& entry : assessed) text += per_rank ? describe_ranks(entry) : "";
  return text + refusals + (refusals.empty() ? "" : "\n");
}

}  // namespace stagecraft::compare
