#pragma once

#include <cstdint>

#include "kernels/cuda/ptx.cuh"

// The inline PTX of Hopper's warpgroup products. The emulator shadows this header with a host twin,
// as it does ptx.cuh. Only sm_90a has these instructions, so on other targets they trap.
#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
#define STAGECRAFT_WGMMA(...) asm volatile(__VA_ARGS__)
#else
#define STAGECRAFT_WGMMA(...) __trap()
#endif

namespace stagecraft::cuda::wgmma {

// Comes between a thread's writes to shared memory and the barrier after which products read them.
__device__ __forceinline__ void publish_shared_writes() {
  STAGECRAFT_WGMMA("fence.proxy.async.shared::cta;" ::: "memory");
}

// A barrier for the whole thread block that, unlike __syncthreads, its warps may reach at different
// places.
__device__ __forceinline__ void block_barrier() { asm volatile("barrier.sync 0;" ::: "memory"); }

// Comes between other uses of registers and the products that use them.
__device__ __forceinline__ void begin() {
  STAGECRAFT_WGMMA("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ __forceinline__ void commit() {
  STAGECRAFT_WGMMA("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits for all but the latest `kPending` committed groups of products.
template <int kPending>
__device__ __forceinline__ void await() {
  STAGECRAFT_WGMMA("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// Emits nothing, but keeps the compiler from moving uses of the value across `begin` or `await`.
__device__ __forceinline__ void pin(float& value) { asm volatile("" : "+f"(value)::"memory"); }
__device__ __forceinline__ void pin(std::uint32_t& value) {
  asm volatile("" : "+r"(value)::"memory");
}

#define STAGECRAFT_FOUR(c) "+f"((c)[0]), "+f"((c)[1]), "+f"((c)[2]), "+f"((c)[3])

// Starts c [64, 64] = a [64, 16] b [16, 64], plus c if `kAdds`, over four warps. Each warp has 16
// rows of a and c, in the fragments of ptx::mma. `b` is a descriptor of shared memory, in which b's
// rows are contiguous if `kRowMajor`, and else its columns.
template <bool kRowMajor, bool kAdds>
__device__ __forceinline__ void multiply([[maybe_unused]] float (&c)[8][4],
                                         [[maybe_unused]] const std::uint32_t (&a)[4],
                                         [[maybe_unused]] std::uint64_t b) {
  STAGECRAFT_WGMMA(
      "wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 "
      "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
      "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, "
      "{%32, %33, %34, %35}, %36, %37, 1, 1, %38;"
      : STAGECRAFT_FOUR(c[0]), STAGECRAFT_FOUR(c[1]), STAGECRAFT_FOUR(c[2]), STAGECRAFT_FOUR(c[3]),
        STAGECRAFT_FOUR(c[4]), STAGECRAFT_FOUR(c[5]), STAGECRAFT_FOUR(c[6]), STAGECRAFT_FOUR(c[7])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(int{kAdds}), "n"(int{kRowMajor}));
}

#undef STAGECRAFT_FOUR
#undef STAGECRAFT_WGMMA

}  // namespace stagecraft::cuda::wgmma
