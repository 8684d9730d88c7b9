#include "tests/emulator/kernel/launch.h"

#include <map>
#include <mutex>
#include <set>
#include <utility>

#include "tests/emulator/device/streams.h"
#include "tests/emulator/kernel/block.h"
#include "tests/emulator/state.h"
#include "tests/emulator/threads.h"

namespace stagecraft::emulator {
namespace {

constexpr std::size_t kDefaultSharedBytes = 48 * 1024;

std::mutex kernels_mutex;
std::map<std::pair<int, const void*>, std::size_t> shared_limits;  // by device and kernel
std::set<const void*> loaded;

void check_limits(const cudaLaunchConfig_t& config, const void* kernel) {
  const auto within = [](dim3 size, dim3 limit) {
    return size.x - 1 < limit.x && size.y - 1 < limit.y && size.z - 1 < limit.z;
  };
  const dim3 grid = config.gridDim;
  const dim3 block = config.blockDim;
  require(within(grid, {0x7fffffff, 65535, 65535}), "a grid of {} x {} x {} is beyond the limits",
          grid.x, grid.y, grid.z);
  require(within(block, {1024, 1024, 64}) && block.x * block.y * block.z <= kMaxThreads,
          "a block of {} x {} x {} is beyond the limits", block.x, block.y, block.z);

  const std::scoped_lock lock(kernels_mutex);
  const std::size_t limit =
      shared_limits.try_emplace({current_device(), kernel}, kDefaultSharedBytes).first->second;
  require(config.dynamicSmemBytes <= limit,
          "{} bytes of shared memory are beyond the kernel's limit of {}", config.dynamicSmemBytes,
          limit);
}

bool loads_now(const void* kernel) {
  const std::scoped_lock lock(kernels_mutex);
  return loaded.insert(kernel).second && !environment_is("CUDA_MODULE_LOADING", "EAGER");
}

}  // namespace

void set_shared_limit(const void* kernel, std::size_t dynamic_bytes) {
  require(dynamic_bytes <= kMaxSharedBytes, "{} bytes of shared memory are beyond a block's {}",
          dynamic_bytes, kMaxSharedBytes);
  const std::scoped_lock lock(kernels_mutex);
  shared_limits[{current_device(), kernel}] = dynamic_bytes;
}

cudaError_t enqueue_kernel(const cudaLaunchConfig_t& config, const void* kernel,
                           std::function<void()> thread) {
  check_limits(config, kernel);
  if (loads_now(kernel)) drain_device();
  count(&Counters::kernel_launches);
  count(&Counters::blocks, std::int64_t{config.gridDim.x} * config.gridDim.y * config.gridDim.z);
  enqueue(config.stream, "a kernel", [config, kernel, thread = std::move(thread)] {
    run_grid(config, kernel, thread);
    count(&Counters::computed);
  });
  return cudaSuccess;
}

}  // namespace stagecraft::emulator
