#include "launch/commands/bench/workloads.h"

namespace stagecraft::throughput {

const std::vector<Workload>& named_workloads() {
  // A model is blocks, hidden size, heads, MLP width, vocabulary and positions.
  static const std::vector<Workload> workloads = {
      {"cpu-small", {4, 128, 4, 512, 256, 64}, 64, 2, 6},
      {"cpu-medium", {8, 384, 6, 1536, 256, 256}, 256, 2, 8},
      // Large microbatches that leave room on an 80 GB card.
      {"gpt2-124m", {12, 768, 12, 3072, 50257, 1024}, 1024, 32, 8},
      {"gpt2-1558m", {48, 1600, 25, 6400, 50257, 1024}, 1024, 8, 16},
      // Too small to time; it shows that the benchmark runs.
      {"smoke", {3, 32, 2, 128, 64, 16}, 16, 1, 4}};
  return workloads;
}

std::vector<std::string> default_workloads(const DeviceInfo& device) {
  if (device.emulated) return {"smoke"};
  if (device.kind == DeviceKind::cuda) return {"gpt2-124m", "gpt2-1558m"};
  return {"cpu-small", "cpu-medium"};
}

}  // namespace stagecraft::throughput
