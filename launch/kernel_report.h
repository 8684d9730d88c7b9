#pragma once

#include <string>
#include <vector>

#include "runtime/execution/engine.h"

namespace stagecraft {

// Rows for a command's heading: the kernels that serve attention, and why any fast path is not in
// use. Ask once the engine has run the model's layers.
std::vector<std::vector<std::string>> describe_kernels(const Engine& engine);

}  // namespace stagecraft
