// NVIDIA's cuDNN is linked. The emulator defines these functions in its own way.

#include <dlfcn.h>
#include <fmt/core.h>

#include <string>

#include "kernels/cuda/attention/cudnn.h"

namespace stagecraft::cuda {

Refusal why_no_cudnn() { return {}; }

// cuDNN compiles its kernels with NVRTC, which opens this library by name and has no search path of
// its own. The kernels' library finds it beside cuBLASLt, and it stays loaded.
void prepare_cudnn_library() {
  const std::string builtins =
      fmt::format("libnvrtc-builtins.so.{}.{}", CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10);
  dlopen(builtins.c_str(), RTLD_LAZY);
}

}  // namespace stagecraft::cuda
