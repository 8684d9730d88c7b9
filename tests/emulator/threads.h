#pragma once

#include <cuda_runtime.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>

// What a kernel's thread can ask of the emulator. Each thread is a fibre, and one block runs at a
// time.
namespace stagecraft::emulator {

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kWholeWarp = 0xffffffffU;

// By lane; null for a lane that takes no part.
template <typename T>
using Lanes = std::array<T*, kWarpSize>;

int lane();

// Waits for every thread of the block that has not returned. All must come from one `line`.
void block_barrier(int line);

// Waits for the lanes in `mask`, which must give the same mask and `finish`. The last one to arrive
// calls `finish` with everyone's `record`, and its own `context`.
void warp_rendezvous(unsigned mask, void* record,
                     void (*finish)(const Lanes<void>& records, void* context), void* context);

// Calls `compute(const Lanes<T>&)` once for the warp. It may read and write every lane's `mine`.
template <typename T, typename Compute>
void warp_collective(T& mine, Compute compute, unsigned mask = kWholeWarp) {
  const auto finish = [](const Lanes<void>& records, void* context) {
    (*static_cast<Compute*>(context))(__builtin_bit_cast(Lanes<T>, records));
  };
  warp_rendezvous(mask, &mine, finish, &compute);
}

// Every lane's value, for every lane.
template <typename T>
std::array<T, kWarpSize> warp_gather(const T& value) {
  struct Record {
    T value;
    std::array<T, kWarpSize> all;
  } mine;
  mine.value = value;
  warp_collective(mine, [](const Lanes<Record>& lanes) {
    for (int i = 0; i < kWarpSize; ++i) lanes[0]->all[i] = lanes[i]->value;
    for (int i = 1; i < kWarpSize; ++i) lanes[i]->all = lanes[0]->all;
  });
  return mine.all;
}

// The `bytes` (at most 8) that lane `source` put in `value`, in place.
void warp_shuffle(unsigned mask, void* value, int bytes, int source);
unsigned warp_ballot(unsigned mask, bool vote);

// cp.async. The destination holds NaN until the wait that covers it, and bytes past `source_bytes`
// then become zero.
void async_copy(void* shared_address, const void* global, int bytes, int source_bytes);
void async_commit();
void async_wait(int groups_left);

// The number by which PTX instructions name a place in dynamic shared memory.
std::uint32_t shared_address(const void* pointer);
// fence.proxy.async.
void publish_shared_writes();

// Counts the bank conflicts of one access by a whole warp, whose lanes all call it. A lane that
// takes no part gives a null address.
void note_shared_access(const void* address, int bytes);

// Enqueues `thread`, to be run by every thread of the grid. `kernel` identifies it.
cudaError_t enqueue_kernel(const cudaLaunchConfig_t& config, const void* kernel,
                           std::function<void()> thread);

}  // namespace stagecraft::emulator

extern uint3 threadIdx;
extern uint3 blockIdx;
extern dim3 blockDim;
extern dim3 gridDim;
