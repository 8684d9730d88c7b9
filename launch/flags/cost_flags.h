#pragma once

#include "launch/flags/flags.h"
#include "scheduler/listed_costs.h"

namespace stagecraft {

// The flags that give the stages' costs as numbers, for `schedule` and `plan`.
struct CostFlags : ListedCosts {
  void declare(Flags& flags) {
    flags.section("Costs of one microbatch on a stage (one set for all stages, or a set for each)");
    flags.add("--time", &times, "F,B,W: the times of the forward, input gradient and weight gradient")
        .at_least(0);
    flags.add("--latency", &latency, "the time of a hop between ranks, in the unit of --time")
        .at_least(0);
    flags.add("--memory", &memory, "X,Y: X is held from F to the end of B, and Y from then to the end of W")
        .at_least(0);
    flags.add("--offload-time", &offload_times, "the time to offload or to reload all of X")
        .at_least(0);
    flags.add("--ranks-per-channel", &ranks_per_channel, "how many neighbouring ranks share an offload channel")
        .at_least(1);
  }
};

}  // namespace stagecraft
