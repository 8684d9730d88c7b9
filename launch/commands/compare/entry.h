#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/planning/layout.h"
#include "scheduler/timing/summary.h"

namespace stagecraft::compare {

// One point of a sweep.
struct Setting {
  int ranks = 1;  // of a pipeline
  int replicas = 1;
  int microbatches = 1;
  std::int64_t microbatch_size = 1;
  double compute_speed = 1;
  double network_speed = 1;

  bool operator==(const Setting&) const = default;
};

struct Candidate {
  std::string schedule;       // a name or a file
  std::optional<int> chunks;  // where the schedule leaves that open, and the user has not
  std::optional<Table> table;

  std::string label() const;  // such as "hanayo x4"
};

enum Level : std::uint8_t { kFormula, kTable, kSimulated, kMeasured };
inline constexpr std::array kLevels = {kFormula, kTable, kSimulated, kMeasured};
inline constexpr std::array<std::string_view, 4> kLevelNames = {"formula", "table", "simulated",
                                                                "measured"};

// What one level says of a step, in seconds and bytes. A formula knows no makespan, and the
// activations of only the fullest rank. Neither it nor a table has an optimizer.
struct Figures {
  double step = 0;
  std::optional<double> makespan;
  double span = 0;
  double work = 0;  // of the busiest rank
  std::vector<std::int64_t> activations;

  double bubble(double stretch) const { return stretch > work ? 1 - work / stretch : 0; }
  std::int64_t peak_activations() const;
};

Figures figures_of(const StepSummary& summary, std::vector<std::int64_t> activations);

// One schedule at one setting. Ranks are those of the first replica.
struct Entry {
  Setting setting;
  std::string schedule;
  std::string label;
  std::string refusal;  // if not empty, nothing below is set

  int stages = 0;
  std::vector<double> split;  // blocks by stage
  std::array<std::optional<Figures>, kLevels.size()> levels;
  std::vector<RankMemory> memory;
  std::vector<StepSummary::Rank> simulated_ranks;
  std::vector<StepSummary::Rank> measured_ranks;

  // Of the simulated step against the measured one.
  std::optional<double> error() const;
};

// Sets the three levels that need no device, and returns the simulated timeline.
Timeline predict(Entry& entry, const Candidate& candidate, const Layout& layout,
                 const Timings& timings);

struct Comparison {
  std::string model;
  std::int64_t seq = 1;
  std::string costs;   // where the simulation has them from
  std::string device;  // that was measured, if any
  double memory_bytes = kUnlimited;
  std::vector<std::string> notes;
  std::vector<Entry> entries;  // those of one setting stand together

  double tokens_per_second(const Entry& entry, const Figures& figures) const;
};

}  // namespace stagecraft::compare
