#pragma once

#include <string>
#include <vector>

#include "runtime/planning/layout.h"

namespace stagecraft {

// A cluster as its data sheets describe it, which gives timings for any model with no device.
struct Hardware {
  std::string name;
  double bf16_flops = 0;  // the dense peaks of one device, in FLOP/s
  double fp32_flops = 0;
  double flop_efficiency = 1;  // the share of the peak that matrix products reach
  double memory_bytes = 0;
  double memory_bandwidth = 0;
  double memory_efficiency = 1;
  double pass_latency = 0;  // added to each pass of a layer that has any work
  Network network;
};

std::vector<std::string> hardware_names();

// A preset, or else a file. Throws std::invalid_argument.
Hardware find_hardware(const std::string& name_or_path);
Hardware read_hardware(const std::string& path);

Timings timings_on(const Hardware& hardware, const Model& model);

// With the device and the network each so many times as fast, in rate and in latency.
Timings sped_up(Timings timings, double compute, double network);

}  // namespace stagecraft
