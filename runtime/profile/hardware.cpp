#include "runtime/profile/hardware.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <stdexcept>

#include "comm/transport.h"
#include "runtime/lists.h"

namespace stagecraft {
namespace {

// The dense bf16 FLOP/s of each card, by the name that CUDA gives it. These are NVIDIA's figures,
// as llm.c (llmc/mfu.h) and torchtitan (tools/utils.py) quote them. NVIDIA's data sheets lead with
// twice as much, which holds only for 2:4 sparse weights.
const std::map<std::string_view, double> kDensePeaks = {{"NVIDIA A100-SXM4-40GB", 312e12},
                                                        {"NVIDIA A100-SXM4-80GB", 312e12},
                                                        {"NVIDIA A100-PCIE-40GB", 312e12},
                                                        {"NVIDIA A100 80GB PCIe", 312e12},
                                                        {"NVIDIA RTX A6000", 154.85e12},
                                                        {"NVIDIA L40S", 362e12},
                                                        {"NVIDIA H100 80GB HBM3", 989.4e12},  // SXM
                                                        {"NVIDIA H100 NVL", 835e12},
                                                        {"NVIDIA H100 PCIe", 756e12},
                                                        {"NVIDIA H200", 989.4e12},  // SXM
                                                        {"NVIDIA B200", 2250e12}};

// The bytes/s that one of NCCL's thread blocks moves, by NCCL's own model. NCCL gives two thread
// blocks to each NVLink of 20 GB/s (graph/topo.h), and one to each 14 GB/s of a network port
// (graph/paths.cc).
constexpr double kNvlinkBlockRate = 10e9;
constexpr double kNetworkBlockRate = 14e9;

// A rank's port carries no more than the thread blocks of a reduction can move.
Connection nccl_connection(double latency, double port_bandwidth, double block_rate) {
  constexpr double kLinkEfficiency = 0.8;
  return {.latency = latency,
          .bandwidth = std::min(kLinkEfficiency * port_bandwidth, kReductionBlocks * block_rate),
          .message_bandwidth = kMessageBlocks * block_rate};
}

// Eight SXM cards a node, joined by NVLink, with one InfiniBand port each. The efficiencies and
// latencies are assumptions; docs/evaluation.md has the sources of the rest.
Hardware dgx(const char* name, const char* card, double fp32_flops, double flop_efficiency,
             double memory_bytes, double memory_bandwidth, double nvlink, double infiniband) {
  return {.name = name,
          .bf16_flops = dense_peak_flops(card, DType::bf16).value(),
          .fp32_flops = fp32_flops,
          .flop_efficiency = flop_efficiency,
          .memory_bytes = memory_bytes,
          .memory_bandwidth = memory_bandwidth,
          .memory_efficiency = 0.8,
          .pass_latency = 20e-6,
          .network = {.within_node = nccl_connection(10e-6, nvlink, kNvlinkBlockRate),
                      .between_nodes = nccl_connection(20e-6, infiniband, kNetworkBlockRate),
                      .ranks_per_node = 8}};
}

std::vector<Hardware> presets() {
  constexpr double kGiB = 1 << 30;
  return {dgx("a100", "NVIDIA A100-SXM4-80GB", 19.5e12, 0.75, 80 * kGiB, 2.039e12, 300e9, 25e9),
          dgx("h100", "NVIDIA H100 80GB HBM3", 66.9e12, 0.65, 80 * kGiB, 3.35e12, 450e9, 50e9),
          dgx("h200", "NVIDIA H200", 66.9e12, 0.65, 141e9, 4.8e12, 450e9, 50e9),
          // The middle of the grid in "A Tabular Schedule Abstraction" (arXiv 2605.24006).
          {.name = "tabular-paper",
           .bf16_flops = 1e15,
           .fp32_flops = 1e15,
           .memory_bytes = kUnlimited,
           .memory_bandwidth = 34e12,
           .pass_latency = 50e-9,
           .network = {.within_node = {500e-9, 50e9}, .ordered_launches = false}}};
}

}  // namespace

std::optional<double> dense_peak_flops(std::string_view device_name, DType dtype) {
  if (dtype != DType::bf16 || !kDensePeaks.contains(device_name)) return std::nullopt;
  return kDensePeaks.at(device_name);
}

std::vector<std::string> hardware_names() { return distinct(presets(), &Hardware::name); }

Hardware find_hardware(const std::string& name_or_path) {
  for (const Hardware& preset : presets()) {
    if (preset.name == name_or_path) return preset;
  }
  std::error_code ignored;
  if (std::filesystem::exists(name_or_path, ignored)) return read_hardware(name_or_path);
  throw std::invalid_argument(
      fmt::format("--hardware is '{}', but must be a preset or a file; choose from {}",
                  name_or_path, fmt::join(hardware_names(), ", ")));
}

Timings timings_on(const Hardware& hardware, const Model& model) {
  const double peak =
      model.shape().dtype == DType::fp32 ? hardware.fp32_flops : hardware.bf16_flops;
  Timings timings = estimate_timings(model, peak * hardware.flop_efficiency,
                                     hardware.memory_bandwidth * hardware.memory_efficiency);
  for (auto& passes : timings.layers) {
    for (double& seconds : passes) seconds += seconds > 0 ? hardware.pass_latency : 0;
  }
  timings.network = hardware.network;
  return timings;
}

Timings sped_up(Timings timings, double compute, double network) {
  for (auto& passes : timings.layers) {
    for (double& seconds : passes) seconds /= compute;
  }
  OptimizerCosts& optimizer = timings.optimizer;
  Network& links = timings.network;
  for (double* seconds : {&optimizer.clear, &optimizer.reduce, &optimizer.update}) {
    *seconds /= compute;
  }
  for (double* seconds : {&links.within_node.latency, &links.between_nodes.latency,
                          &links.compute_per_message, &links.compute_per_byte}) {
    *seconds /= network;
  }
  for (double* rate : {&links.within_node.bandwidth, &links.within_node.message_bandwidth,
                       &links.between_nodes.bandwidth, &links.between_nodes.message_bandwidth,
                       &links.node_bandwidth}) {
    *rate *= network;
  }
  return timings;
}

}  // namespace stagecraft
