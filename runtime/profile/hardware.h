#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/planning/layout.h"

namespace stagecraft {

// The FLOP/s of a card's tensor cores without sparsity, by the name that CUDA gives the card. There
// is none for fp32. The whole name must be known, since a PCIe card or a MIG slice has its own
// peak.
std::optional<double> dense_peak_flops(std::string_view device_name, DType dtype);

// A cluster as its data sheets describe it. It gives timings for any model, and needs no device.
struct Hardware {
  std::string name;
  double bf16_flops = 0;  // the dense peaks of one device, in FLOP/s
  double fp32_flops = 0;
  double flop_efficiency = 1;  // the share of the peak that matrix products reach
  double memory_bytes = 0;
  double memory_bandwidth = 0;
  double memory_efficiency = 1;
  double pass_latency = 0;  // seconds added to each pass of a layer that does any work
  Network network;
};

std::vector<std::string> hardware_names();

// The preset of that name, or else the file at that path. Both functions throw
// std::invalid_argument.
Hardware find_hardware(const std::string& name_or_path);
Hardware read_hardware(const std::string& path);

// A roofline estimate: a pass is bound by either its arithmetic or its memory traffic.
Timings timings_on(const Hardware& hardware, const Model& model);

// The timings on a device and a network that are these many times as fast, in rate and in latency.
Timings sped_up(Timings timings, double compute, double network);

}  // namespace stagecraft
