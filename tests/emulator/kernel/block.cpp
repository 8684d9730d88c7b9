#include "tests/emulator/kernel/block.h"

#include <algorithm>
#include <bit>
#include <bitset>
#include <boost/context/fiber.hpp>
#include <cstring>
#include <numeric>
#include <random>
#include <utility>
#include <vector>

#include "tests/emulator/kernel/shared_memory.h"
#include "tests/emulator/kernel/warpgroup.h"
#include "tests/emulator/state.h"
#include "tests/emulator/threads.h"

uint3 threadIdx;
uint3 blockIdx;
dim3 blockDim;
dim3 gridDim;

namespace stagecraft::emulator {

Moment running;
std::byte* const stacks = new std::byte[kMaxThreads * kStackBytes];

namespace {

namespace context = boost::context;
using Finish = void (*)(const Lanes<void>&, void*);

struct Thread {
  context::fiber fibre;
  uint3 index;
  // The warp-wide operation at which it waits.
  unsigned mask;
  Finish finish;
};

struct Warp {
  unsigned waiting;
  std::uint16_t phase;
  Lanes<void> records;
  std::array<std::uint8_t, kWarpSize> order;  // in which its lanes wake
};

struct Block {
  const void* kernel;
  std::function<void()> body;
  std::array<Thread, kMaxThreads> threads;
  std::array<Warp, kMaxThreads / kWarpSize> warps;
  context::fiber scheduler;

  // The last thread in is the next to run, so a warp gets as far ahead of the rest as it can.
  std::vector<std::uint16_t> ready;
  std::bitset<kMaxThreads> at_barrier;
  int barrier_line;
  int unfinished;

  std::uint64_t seed = settings().seed;
  std::minstd_rand random{static_cast<std::minstd_rand::result_type>(seed)};
};

// Kernels may read the program's own image but not the heap, and their way in leads through here.
alignas(Block) std::array<std::byte, sizeof(Block)> block_storage;
Block& block = *new (block_storage.data()) Block;

struct BorrowedStack {
  void deallocate(context::stack_context& /*stack*/) noexcept {}
};

void yield() { block.scheduler = std::move(block.scheduler).resume(); }

// A fibre serves its thread of every block, for the life of the process.
context::fiber make_fibre(int thread) {
  context::stack_context stack;
  stack.size = kStackBytes;
  stack.sp = stacks + (thread + 1) * kStackBytes;
  return {std::allocator_arg, context::preallocated(stack.sp, stack.size, stack), BorrowedStack{},
          [](context::fiber&& scheduler) -> context::fiber {
            block.scheduler = std::move(scheduler);
            for (;; yield()) {
              block.body();
              drop_async_copies();
              require_no_products();
              --block.unfinished;
            }
          }};
}

uint3 unflatten(std::uint64_t index, dim3 size) {
  return {static_cast<unsigned>(index % size.x), static_cast<unsigned>(index / size.x % size.y),
          static_cast<unsigned>(index / size.x / size.y)};
}

// Makes the chosen threads ready, warp by warp, in a fresh order.
void release(const std::bitset<kMaxThreads>& chosen, int warps) {
  std::array<int, kMaxThreads / kWarpSize> order;
  std::iota(order.begin(), order.begin() + warps, 0);
  std::shuffle(order.begin(), order.begin() + warps, block.random);
  for (int i = 0; i < warps; ++i) {
    for (const int lane : block.warps[order[i]].order) {
      const int thread = order[i] * kWarpSize + lane;
      if (chosen[thread]) block.ready.push_back(thread);
    }
  }
}

void run_block(int threads, int warps) {
  block.unfinished = threads;
  block.at_barrier = ~std::bitset<kMaxThreads>() >> (kMaxThreads - threads);
  while (block.unfinished > 0) {
    require(block.at_barrier.count() == block.unfinished,
            "divergent warp: some lanes wait for others that have returned or gone elsewhere");
    ++running.phase;
    release(std::exchange(block.at_barrier, {}), warps);
    block.barrier_line = 0;
    while (!block.ready.empty()) {
      running.thread = block.ready.back();
      block.ready.pop_back();
      running.warp_phase = block.warps[running.thread / kWarpSize].phase;
      Thread& thread = block.threads[running.thread];
      threadIdx = thread.index;
      thread.fibre = std::move(thread.fibre).resume();
    }
  }
}

// True for the last lane to arrive, which must then wake the others.
bool arrive(Warp& warp, unsigned mask, void* record, Finish finish) {
  require(((mask >> lane()) & 1U) != 0, "lane {} is not in its own mask {:#x}", lane(), mask);
  Thread* lanes = &block.threads[running.thread - lane()];
  lanes[lane()].mask = mask;
  lanes[lane()].finish = finish;
  warp.records[lane()] = record;
  warp.waiting |= 1U << lane();
  if ((warp.waiting & mask) != mask) return false;
  for (unsigned rest = mask; rest != 0; rest &= rest - 1) {
    const Thread& other = lanes[std::countr_zero(rest)];
    if (other.mask != mask) return false;
    require(other.finish == finish, "divergent warp: its lanes meet at different operations");
  }
  return true;
}

void meet(unsigned mask, void* record, Finish finish, void* context, bool orders_memory) {
  Warp& warp = block.warps[running.thread / kWarpSize];
  if (arrive(warp, mask, record, finish)) {
    // What `finish` does comes after all the lanes' earlier accesses, and before their later ones.
    running.warp_phase = warp.phase += orders_memory;
    Lanes<void> records = warp.records;
    for (unsigned rest = ~mask; rest != 0; rest &= rest - 1) {
      records[std::countr_zero(rest)] = nullptr;
    }
    if (finish) finish(records, context);
    warp.phase += orders_memory;
    warp.waiting &= ~mask;
    for (const int other : warp.order) {
      if ((mask >> other) & 1U) block.ready.push_back(running.thread - lane() + other);
    }
  }
  yield();
}

}  // namespace

void run_grid(const cudaLaunchConfig_t& config, const void* kernel,
              const std::function<void()>& thread) {
  if (block.seed != settings().seed) block.random.seed(block.seed = settings().seed);
  gridDim = config.gridDim;
  blockDim = config.blockDim;
  block.kernel = kernel;
  block.body = thread;
  const int threads = blockDim.x * blockDim.y * blockDim.z;
  const int warps = (threads + kWarpSize - 1) / kWarpSize;
  for (int i = 0; i < threads; ++i) {
    if (!block.threads[i].fibre) block.threads[i].fibre = make_fibre(i);
    block.threads[i].index = unflatten(i, blockDim);
  }
  for (int i = 0; i < warps; ++i) {
    std::iota(block.warps[i].order.begin(), block.warps[i].order.end(), 0);
    std::ranges::shuffle(block.warps[i].order, block.random);
  }

  std::vector<std::uint64_t> blocks(std::uint64_t{gridDim.x} * gridDim.y * gridDim.z);
  std::iota(blocks.begin(), blocks.end(), 0);
  std::ranges::shuffle(blocks, block.random);
  set_fault_context([] {
    return fmt::format("in block ({}, {}, {}), thread ({}, {}, {}) of the kernel at {}", blockIdx.x,
                       blockIdx.y, blockIdx.z, threadIdx.x, threadIdx.y, threadIdx.z,
                       code_location(block.kernel));
  });
  for (const std::uint64_t index : blocks) {
    blockIdx = unflatten(index, gridDim);
    poison_shared_memory(config.dynamicSmemBytes);
    run_block(threads, warps);
  }
  set_fault_context(nullptr);
}

int lane() { return running.thread % kWarpSize; }

void block_barrier(int line) {
  require(block.barrier_line == 0 || block.barrier_line == line,
          "divergent barrier: threads wait on lines {} and {}", block.barrier_line, line);
  block.barrier_line = line;
  block.at_barrier.set(running.thread);
  yield();
}

void warp_rendezvous(unsigned mask, void* record, Finish finish, void* context) {
  meet(mask, record, finish, context, /*orders_memory=*/true);
}

void warp_shuffle(unsigned mask, void* value, int bytes, int source) {
  struct Record {
    std::uint64_t given;
    std::uint64_t taken;
    int source;
  } mine{.source = source};
  require(((mask >> source) & 1U) != 0, "a shuffle reads lane {}, outside its mask", source);
  std::memcpy(&mine.given, value, bytes);
  const auto deal = [](const Lanes<Record>& lanes) {
    for (Record* record : lanes) {
      if (record) record->taken = lanes[record->source]->given;
    }
  };
  warp_collective(mine, deal, mask);
  std::memcpy(value, &mine.taken, bytes);
}

unsigned warp_ballot(unsigned mask, bool vote) {
  unsigned votes = unsigned{vote} << lane();
  const auto tally = [](const Lanes<unsigned>& lanes) {
    unsigned all = 0;
    for (const unsigned* one : lanes) all |= one ? *one : 0;
    for (unsigned* one : lanes) {
      if (one) *one = all;
    }
  };
  warp_collective(votes, tally, mask);
  return votes;
}

void note_shared_access(const void* address, int bytes) {
  const auto finish = [](const Lanes<void>& addresses, void* width) {
    count_bank_conflicts(addresses, *static_cast<int*>(width));
  };
  // A GPU has no such operation, so it must not hide a race.
  meet(kWholeWarp, const_cast<void*>(address), finish, &bytes, /*orders_memory=*/false);
}

}  // namespace stagecraft::emulator
