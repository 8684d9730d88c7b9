#include "launch/kernel_report.h"

#include <fmt/core.h>

namespace stagecraft {

std::vector<std::vector<std::string>> describe_kernels(const KernelContext& kernels) {
  std::vector<std::vector<std::string>> rows;
  if (const auto [forward, backward] = kernels.ops().attention_kernels(); !forward.empty()) {
    rows.push_back({"attention", fmt::format("forward: {}{}{}", forward,
                                             backward.empty() ? "" : "; backward: ", backward)});
  }
  for (const std::string& fallback : kernels.fallbacks()) rows.push_back({"note", fallback});
  for (const std::string& warning : kernels.warnings()) rows.push_back({"WARNING", warning});
  return rows;
}

}  // namespace stagecraft
