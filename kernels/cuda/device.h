#pragma once

#include <cuda_runtime_api.h>

#include "kernels/device.h"

namespace stagecraft::cuda {

// The handle of a stream that a CUDA device made.
cudaStream_t native(Stream& stream);

// Returns an attribute of the calling thread's GPU.
int attribute_of_card(cudaDeviceAttr attribute);

}  // namespace stagecraft::cuda
