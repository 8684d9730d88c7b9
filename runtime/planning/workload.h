#pragma once

#include <array>
#include <vector>

#include "model/model.h"
#include "scheduler/lowering/workload.h"
#include "scheduler/simulation/machine.h"

// Describes a model to the scheduler, which knows only sizes and times.
namespace stagecraft {

// What the parts of a step cost, in seconds, whether measured or estimated.
struct Timings {
  std::array<std::array<double, 3>, kLayerKindNames.size()> layers = {};  // by kind, then pass
  OptimizerCosts optimizer;
  Network network;

  bool operator==(const Timings&) const = default;
};

// A roofline estimate of the layers and the optimizer, on a device with these rates in FLOP/s and
// bytes/s. The network is free.
Timings estimate_timings(const Model& model, double flop_rate, double byte_rate);

Workload workload_of(const Model& model, const Timings& timings,
                     Recompute recompute = Recompute::none);
// By layer, the time of all its passes over one microbatch.
std::vector<double> layer_seconds(const Workload& workload);

}  // namespace stagecraft
