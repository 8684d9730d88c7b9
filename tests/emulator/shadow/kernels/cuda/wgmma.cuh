#pragma once

#include <cstdint>

#include "kernels/cuda/ptx.cuh"
#include "tests/emulator/kernel/warpgroup.h"

// The host twin of kernels/cuda/wgmma.cuh.
namespace stagecraft::cuda::wgmma {

inline void publish_shared_writes() { emulator::publish_shared_writes(); }
inline void block_barrier() { emulator::block_barrier(__LINE__); }
inline void begin() { emulator::warpgroup_fence(); }
inline void commit() { emulator::warpgroup_commit(); }

template <int kPending>
void await() {
  emulator::warpgroup_wait(kPending);
}

inline void pin(float& /*value*/) {}
inline void pin(std::uint32_t& /*value*/) {}

template <bool kRowMajor, bool kAdds>
void multiply(float (&c)[8][4], const std::uint32_t (&a)[4], std::uint64_t b) {
  emulator::warpgroup_multiply(
      {.c = c, .a = a, .b = b, .row_major = kRowMajor, .adds = kAdds, .error = ptx::mma_error});
}

}  // namespace stagecraft::cuda::wgmma
