#include "kernels/cuda/launch.h"

#include <algorithm>
#include <array>
#include <mutex>

#include "kernels/cuda/check.h"

namespace stagecraft::cuda {

void allow_shared_bytes(const void* kernel, std::size_t dynamic_bytes) {
  struct Grant {
    const void* kernel;
    int device;
    std::size_t bytes;
  };
  static std::array<Grant, 256> grants{};
  static std::mutex mutex;

  int device = 0;
  check(cudaGetDevice(&device), "cudaGetDevice");
  const std::scoped_lock lock(mutex);
  // If the table is full, its last entry is reused for every further kernel.
  Grant& grant = *std::find_if(grants.begin(), grants.end() - 1, [&](const Grant& entry) {
    return entry.kernel == nullptr || (entry.kernel == kernel && entry.device == device);
  });
  if (grant.kernel == kernel && grant.device == device && grant.bytes >= dynamic_bytes) return;
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             static_cast<int>(dynamic_bytes)),
        "raising a kernel's limit on shared memory");
  grant = {kernel, device, dynamic_bytes};
}

}  // namespace stagecraft::cuda
