#include "launch/commands/bench/peaks.h"

#include <algorithm>
#include <array>

namespace stagecraft::throughput {
namespace {

struct Card {
  std::string_view name;
  double bf16_flops;
};

// NVIDIA's figures, as llm.c (llmc/mfu.h) and torchtitan (tools/utils.py) quote them. Its data
// sheets lead with twice these, which holds only for 2:4 sparse weights.
constexpr auto kCards = std::to_array<Card>({
    {"NVIDIA A100-SXM4-40GB", 312e12},
    {"NVIDIA A100-SXM4-80GB", 312e12},
    {"NVIDIA A100-PCIE-40GB", 312e12},
    {"NVIDIA A100 80GB PCIe", 312e12},
    {"NVIDIA RTX A6000", 154.85e12},
    {"NVIDIA L40S", 362e12},
    {"NVIDIA H100 80GB HBM3", 989.4e12},  // SXM
    {"NVIDIA H100 NVL", 835e12},
    {"NVIDIA H100 PCIe", 756e12},
    {"NVIDIA H200", 989.4e12},  // SXM
    {"NVIDIA B200", 2250e12},
});

}  // namespace

std::optional<double> dense_peak_flops(std::string_view device_name, DType dtype) {
  const auto card = std::ranges::find(kCards, device_name, &Card::name);
  if (card == kCards.end() || dtype != DType::bf16) return std::nullopt;
  return card->bf16_flops;
}

}  // namespace stagecraft::throughput
