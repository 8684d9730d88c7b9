#pragma once

#include <string>
#include <vector>

#include "kernels/device.h"
#include "model/config.h"

namespace stagecraft::throughput {

// A model and a step's worth of random tokens.
struct Workload {
  std::string name;
  ModelConfig model;
  std::int64_t seq;
  std::int64_t microbatch_size;
  int microbatches;
};

// These never change under a name, so that results stay comparable.
const std::vector<Workload>& named_workloads();

std::vector<std::string> default_workloads(const DeviceInfo& device);

}  // namespace stagecraft::throughput
