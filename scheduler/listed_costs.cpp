#include "scheduler/listed_costs.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <stdexcept>

namespace stagecraft {

Costs ListedCosts::resolve(const std::vector<double>& shares) const {
  const std::size_t stages = shares.size();
  const double mean_share =
      std::accumulate(shares.begin(), shares.end(), 0.0) / static_cast<double>(stages);
  Costs costs = {{}, latency, ranks_per_channel};
  for (std::size_t stage = 0; stage < stages; ++stage) {
    const auto reader = [&](const char* flag, const std::vector<double>& values, const char* parts,
                            std::size_t count) {
      if (values.size() != count && values.size() != count * stages) {
        throw std::invalid_argument(
            fmt::format("{} has {} numbers; give {}, once or for each of the {} stages", flag,
                        values.size(), parts, stages));
      }
      return [&, count](std::size_t part) {
        return values.size() == count ? values[part] * (shares[stage] / mean_share)
                                      : values[count * stage + part];
      };
    };
    const auto time = reader("--time", times, "F,B,W", 3);
    const auto held = reader("--memory", memory, "X,Y", 2);
    StageCost& cost =
        costs.stages.emplace_back(StageCost{time(0), time(1), time(2), held(0), held(1)});
    if (!offload_times.empty()) cost.offload = reader("--offload-time", offload_times, "T", 1)(0);
  }
  return costs;
}

int ListedCosts::stages_listed() const {
  return static_cast<int>(std::max({times.size() / 3, memory.size() / 2, offload_times.size()}));
}

Costs recut(const Costs& costs, const std::vector<double>& shares) {
  const double all = std::accumulate(shares.begin(), shares.end(), 0.0);
  const auto count = static_cast<double>(costs.stages.size());
  Costs result = {{}, costs.latency, costs.ranks_per_channel};
  double passed = 0;
  for (const double share : shares) {
    // The new stage's ends, measured in old stages.
    const double from = passed * count / all;
    const double to = std::min(count, (passed += share) * count / all);
    StageCost& sum = result.stages.emplace_back(StageCost{0, 0, 0, 0, 0});
    for (int stage = static_cast<int>(from); stage < to; ++stage) {
      const double part = std::min(to, stage + 1.0) - std::max<double>(from, stage);
      const StageCost& old = costs.stages[stage];
      for (double StageCost::*cost : kAdditiveCosts) sum.*cost += part * old.*cost;
      if (old.offload) sum.offload = sum.offload.value_or(0) + part * *old.offload;
    }
  }
  return result;
}

}  // namespace stagecraft
