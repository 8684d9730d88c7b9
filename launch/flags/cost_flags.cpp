#include "launch/flags/cost_flags.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <stdexcept>

namespace stagecraft {

void CostFlags::declare(Flags& flags) {
  flags.section("Costs of a microbatch on a stage (once, or for each stage in turn)");
  flags.add("--time", &times_, "F,B,W: forward, input gradient, weight gradient").at_least(0);
  flags.add("--latency", &latency_, "of a hop between ranks, in the same unit").at_least(0);
  flags.add("--memory", &memory_, "X,Y: held from F to the end of B, then to the end of W")
      .at_least(0);
  flags.add("--offload-time", &offload_times_, "to move all of X one way").at_least(0);
  flags.add("--ranks-per-channel", &ranks_per_channel_, "neighbours that share an offload channel")
      .at_least(1);
}

Costs CostFlags::resolve(const std::vector<double>& shares) const {
  const std::size_t stages = shares.size();
  const double mean_share =
      std::accumulate(shares.begin(), shares.end(), 0.0) / static_cast<double>(stages);
  Costs costs = {{}, latency_, ranks_per_channel_};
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
    const auto time = reader("--time", times_, "F,B,W", 3);
    const auto held = reader("--memory", memory_, "X,Y", 2);
    StageCost& cost =
        costs.stages.emplace_back(StageCost{time(0), time(1), time(2), held(0), held(1)});
    if (!offload_times_.empty()) cost.offload = reader("--offload-time", offload_times_, "T", 1)(0);
  }
  return costs;
}

int CostFlags::stages_listed() const {
  return static_cast<int>(std::max({times_.size() / 3, memory_.size() / 2, offload_times_.size()}));
}

bool CostFlags::gives_stage_costs() const {
  const CostFlags usual;
  return times_ != usual.times_ || latency_ != usual.latency_ || memory_ != usual.memory_ ||
         !offload_times_.empty();
}

}  // namespace stagecraft
