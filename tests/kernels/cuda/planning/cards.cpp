#include "tests/kernels/cuda/planning/cards.h"

#include <cuda.h>
#include <nlohmann/json.hpp>

namespace stagecraft::test {

cuda::CudnnCard DescribedCard::for_cudnn() const {
  const nlohmann::json properties{{"deviceName", "described"},
                                  {"deviceVer", 10 * sm_version},
                                  {"driverVer", CUDA_VERSION},
                                  {"multiProcessorCount", multiprocessors},
                                  {"smCountOrigin", 0},
                                  {"maxSharedMemoryPerBlock", 48 << 10},
                                  {"maxSharedMemoryPerBlockOptin", shared_kib_per_block << 10},
                                  {"oversizedSharedMemoryPerBlock", 0},
                                  {"reservedSharedMemoryPerBlock", 1 << 10},
                                  {"l2CacheSize", l2_mib << 20},
                                  {"totalGlobalMem", std::int64_t{80} << 30},
                                  {"memoryBusWidth", 5120},
                                  {"memClockRateKHz", 2'619'000},
                                  {"smClockRateKHz", 1'980'000},
                                  {"warpSize", 32},
                                  {"maxRegistersPerSM", 65536},
                                  {"regsPerBlock", 65536},
                                  {"maxCtasPerSM", 32},
                                  {"maxThreadsPerBlock", 1024},
                                  {"maxThreadsPerSM", 2048},
                                  {"maxBlockSize", {1024, 1024, 64}},
                                  {"maxGridSize", {2147483647, 65535, 65535}},
                                  {"supportCoopLaunch", 1},
                                  {"pciDeviceId", 0},
                                  {"isTccDriver", 0},
                                  {"cudaDeviceId", 0}};
  return {.sm_version = sm_version, .description = properties.dump()};
}

}  // namespace stagecraft::test
