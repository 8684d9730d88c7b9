#pragma once

#include <optional>
#include <string_view>

#include "kernels/tensor.h"

namespace stagecraft::throughput {

// The FLOP/s of a card's tensor cores without sparsity, by the name that CUDA gives it. None for
// fp32, and for a name that is not known in full: a PCIe card or a MIG slice has a peak of its own.
std::optional<double> dense_peak_flops(std::string_view device_name, DType dtype);

}  // namespace stagecraft::throughput
