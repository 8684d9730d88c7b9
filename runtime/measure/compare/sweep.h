#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "runtime/description/model_choice.h"
#include "runtime/measure/compare/entry.h"
#include "runtime/measure/cost_source.h"

namespace stagecraft::compare {

// Says which schedules to compare, and at which settings. An empty list stands for its default.
struct Sweep {
  std::vector<std::string> schedules;
  std::vector<int> chunks;
  std::vector<int> ranks;
  std::vector<int> microbatches;
  int replicas = 1;
  std::optional<std::int64_t> global_batch;
  std::vector<double> compute_speeds;
  std::vector<double> network_speeds;
  bool grid = false;  // makes both speeds default to 0.1, 1 and 10
  int steps = 9;      // timed steps, if the schedules are run
};

// Assesses every variant at every setting. All ranks make the same calls, and only rank 0's results
// are whole.
class Comparer {
 public:
  // Checks all the input, and does not communicate. `compute` is null unless the schedules are to
  // be run. Throws std::invalid_argument.
  Comparer(const Sweep& sweep, const ModelChoice& model, CostSource source,
           std::optional<DType> dtype, ProcessGroup& world, const Compute* compute);

  std::size_t variant_count() const { return variants_.size(); }
  std::size_t entry_count() const { return variants_.size() * settings_.size(); }

  void run(const std::function<void()>& after_setting);

  const Comparison& comparison() const { return comparison_; }
  // The simulated timeline of the last entry.
  const Timeline& timeline() const { return timeline_; }
  // Set if a run failed through no fault of the input. Its entry is then a refusal.
  const std::optional<std::string>& failure() const { return failure_; }

 private:
  void list_settings(const Sweep& sweep);
  void assess(Entry& entry, const Variant& variant, ProcessGroup& group);

  ModelChoice model_;
  CostSource source_;
  DType dtype_;
  int steps_;
  ProcessGroup& world_;
  const Compute* compute_;
  std::vector<Variant> variants_;
  std::vector<Setting> settings_;

  Comparison comparison_;
  Timeline timeline_;
  std::optional<std::string> failure_;
};

}  // namespace stagecraft::compare
