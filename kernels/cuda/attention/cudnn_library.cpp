// NVIDIA's cuDNN is linked. The emulator defines these functions in its own way.

#include <dlfcn.h>
#include <fmt/core.h>

#include "kernels/cuda/attention/cudnn.h"

namespace stagecraft::cuda {

Refusal why_no_cudnn() { return {}; }

// cuDNN compiles its kernels with NVRTC. It opens NVRTC by name, as NVRTC does its built-ins, and
// neither searches the toolkit. The kernels' library finds both beside cuBLASLt, and they stay
// loaded.
void prepare_cudnn_library() {
  constexpr int kMajor = CUDART_VERSION / 1000;
  constexpr int kMinor = CUDART_VERSION % 1000 / 10;
  dlopen(fmt::format("libnvrtc.so.{}", kMajor).c_str(), RTLD_LAZY);
  dlopen(fmt::format("libnvrtc-builtins.so.{}.{}", kMajor, kMinor).c_str(), RTLD_LAZY);
}

}  // namespace stagecraft::cuda
