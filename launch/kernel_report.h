#pragma once

#include <fmt/core.h>

#include <string>
#include <vector>

#include "runtime/execution/kernel_context.h"

namespace stagecraft {

// Rows for a command's heading: the kernels that serve attention, and why any fast path is not in
// use. Call this after the model's layers have run, because a fallback is only found then.
inline std::vector<std::vector<std::string>> describe_kernels(const KernelContext& kernels) {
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
