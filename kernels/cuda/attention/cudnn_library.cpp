// NVIDIA's cuDNN is linked. The emulator defines these functions in its own way.

#include <dlfcn.h>
#include <fmt/core.h>

#include "kernels/cuda/attention/cudnn.h"

namespace stagecraft::cuda {

Refusal why_no_cudnn() { return {}; }

// cuDNN compiles its kernels with NVRTC. cuDNN opens NVRTC by name, NVRTC opens its built-ins by
// name, and neither searches the toolkit. So our library, whose search path has cuBLASLt's folder,
// loads both first and keeps them loaded.
void prepare_cudnn_library() {
  constexpr int kMajor = CUDART_VERSION / 1000;
  constexpr int kMinor = CUDART_VERSION % 1000 / 10;
  dlopen(fmt::format("libnvrtc.so.{}", kMajor).c_str(), RTLD_LAZY);
  dlopen(fmt::format("libnvrtc-builtins.so.{}.{}", kMajor, kMinor).c_str(), RTLD_LAZY);
}

}  // namespace stagecraft::cuda
