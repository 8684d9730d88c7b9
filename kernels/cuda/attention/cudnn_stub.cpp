#include <stdexcept>

#include "kernels/cuda/attention/cudnn.h"

namespace stagecraft::cuda {

Refusal why_no_cudnn() {
  return "this build has no cuDNN; run launch/configure.sh, and build again";
}

std::unique_ptr<CudnnAttention> open_cudnn(Context& /*context*/, const OpsOptions& /*options*/) {
  throw std::logic_error("this build has no cuDNN; ask has_cudnn() first");
}

}  // namespace stagecraft::cuda
