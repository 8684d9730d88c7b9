#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "runtime/measure/compare/entry.h"
#include "runtime/planning/machine.h"

namespace stagecraft::compare {

// Says which schedules to compare, and at which settings. An empty list stands for its default.
struct Sweep {
  std::vector<std::string> schedules;
  std::vector<int> chunks;
  std::vector<int> ranks;
  std::vector<int> microbatches;
  std::vector<double> compute_speeds;
  std::vector<double> network_speeds;
  bool grid = false;  // makes both speeds default to 0.1, 1 and 10
  int steps = 9;      // timed steps, if the schedules are run
};

// Assesses every variant at every setting. All ranks make the same calls, and only rank 0's results
// are whole.
class Comparer {
 public:
  // `run` gives the model, the replicas and the global batch. `compute` is null unless the
  // schedules are to be run; only then may `source` ask for a measurement. This checks all the
  // input, does not communicate, and throws std::invalid_argument.
  Comparer(const Sweep& sweep, RunDescription run, CostSource source, std::optional<DType> dtype,
           ProcessGroup& world, const Compute* compute);

  std::size_t variant_count() const { return variants_.size(); }
  std::size_t entry_count() const { return variants_.size() * settings_.size(); }

  void run(const std::function<void()>& after_setting);

  const Comparison& comparison() const { return comparison_; }
  // The simulated timeline of the last entry.
  const Timeline& timeline() const { return timeline_; }
  // Set if a run failed through no fault of the input. Its entry is then a refusal.
  const std::optional<std::string>& failure() const { return failure_; }

 private:
  void list_settings(const Sweep& sweep, DeviceKind device);
  CostSource costs_to_run_by(const Setting& setting, ProcessGroup& group);
  void assess(Entry& entry, const Variant& variant, ProcessGroup& group);

  RunDescription run_;
  CostSource source_;
  DType dtype_ = DType::bf16;
  int steps_;
  ProcessGroup& world_;
  const Compute* compute_;
  std::vector<Variant> variants_;
  std::vector<Setting> settings_;
  std::map<std::pair<int, std::int64_t>, Timings> profiled_;  // by ranks and microbatch size

  Comparison comparison_;
  Timeline timeline_;
  std::optional<std::string> failure_;
};

}  // namespace stagecraft::compare
