#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <vector>

#include "runtime/description/run_description.h"
#include "runtime/planning/layout.h"
#include "scheduler/timing/summary.h"

// The results of `stagecraft compare`.
namespace stagecraft::compare {

// One point of the sweep, at which every schedule is assessed.
struct Setting {
  int ranks = 1;  // of one pipeline
  int replicas = 1;
  int microbatches = 1;
  std::int64_t microbatch_size = 1;
  std::int64_t seq = 1;
  double compute_speed = 1;
  double network_speed = 1;
};

// A variant is a schedule or a table file, with one of the chunk counts that are swept.
using Variant = ScheduleDescription;

// A level is a way to find a step's time: by the paper's closed formula, by evaluating the table at
// ideal costs, by simulating the lowered programs, or by running them.
enum Level : std::uint8_t { kFormula, kTable, kSimulated, kMeasured };
inline constexpr std::array kLevels = {kFormula, kTable, kSimulated, kMeasured};
inline constexpr std::array kLevelNames = {"formula", "table", "simulated", "measured"};

// What one level says about a step, in seconds and bytes. The formula and the table leave out the
// optimizer.
struct Figures {
  double step = 0;
  std::optional<double> makespan;  // a formula gives none
  double span = 0;
  double work = 0;                        // of the busiest rank
  std::vector<std::int64_t> activations;  // by rank; a formula gives only the largest
  std::vector<StepSummary::Rank> ranks;   // empty unless simulated or measured

  double bubble(double stretch) const { return stretch > work ? 1 - work / stretch : 0; }
  std::int64_t peak_activations() const { return std::ranges::max(activations); }
};

Figures figures_of(const StepSummary& summary, std::vector<std::int64_t> activations);

// One variant at one setting. Lists by rank cover the first replica.
struct Entry {
  Setting setting;
  std::string schedule;
  std::string label;    // with the chunk count, such as "hanayo x4"
  std::string refusal;  // why the variant cannot run here; if there is one, the rest is empty

  std::vector<double> split;  // blocks on each stage
  std::array<std::optional<Figures>, kLevels.size()> levels;
  std::vector<RankMemory> memory;

  double tokens_per_second(const Figures& figures) const;
  // The relative error of the simulated step, if the step was measured.
  std::optional<double> error() const;
};

// Fills in the entry, but for the measured level, and returns the simulated timeline.
Timeline predict(Entry& entry, const Variant& variant, const Layout& layout,
                 const Timings& timings);

struct Comparison {
  std::string model;
  std::string costs;                 // where the simulator's timings came from
  std::string device;                // empty unless the schedules were run
  double memory_bytes = kUnlimited;  // of one device
  std::vector<std::string> notes;
  std::vector<Entry> entries;  // ordered by setting, and then by variant
  std::size_t variants = 0;    // the number of entries at each setting
  Timeline timeline;           // of the last entry, as simulated
  // Set if a run failed through no fault of the input. Its entry is then a refusal.
  std::optional<std::string> failure;
};

std::string json_of(const Comparison& comparison);
// A row for each level of each entry. An entry that was refused has one row, with the refusal.
std::string csv_of(const Comparison& comparison);

std::vector<std::string> metric_names();
// Plots the metric against one swept quantity, with a panel for each combination of the others.
std::string svg_of(const Comparison& comparison, const std::string& metric_name);

}  // namespace stagecraft::compare
