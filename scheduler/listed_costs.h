#pragma once

#include <array>
#include <vector>

#include "scheduler/costs.h"

namespace stagecraft {

// The costs that add up when stages are merged, and divide when a stage is cut.
inline constexpr std::array kAdditiveCosts = {&StageCost::f, &StageCost::b, &StageCost::w,
                                              &StageCost::held_after_f, &StageCost::held_after_b};

// Costs as a user lists them. Each list has either one set of numbers, which is the mean stage's,
// or a set for each stage in turn.
struct ListedCosts {
  std::vector<double> times = {1, 1, 1};  // F, B and W
  std::vector<double> memory = {1, 1};    // held after F, and after B
  std::vector<double> offload_times;
  double latency = 0;
  int ranks_per_channel = 1;

  bool operator==(const ListedCosts&) const = default;

  // The costs of stages that hold these shares of the model. Throws std::invalid_argument if a
  // list has the wrong length.
  Costs resolve(const std::vector<double>& shares) const;
  // The number of sets in the longest list.
  int stages_listed() const;
};

// The same model cut into stages of other shares, as if each old stage's costs were spread evenly
// over its length.
Costs recut(const Costs& costs, const std::vector<double>& shares);

}  // namespace stagecraft
