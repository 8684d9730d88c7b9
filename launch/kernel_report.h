#pragma once

#include <string>
#include <vector>

#include "runtime/execution/kernel_context.h"

namespace stagecraft {

// Rows for a command's heading: the kernels that serve attention, and why any fast path is not in
// use. Ask once the kernels has run the model's layers.
std::vector<std::vector<std::string>> describe_kernels(const KernelContext& kernels);

}  // namespace stagecraft
