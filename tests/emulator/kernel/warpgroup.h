#pragma once

#include <cstdint>

// Hopper's wgmma.mma_async of shape m64n64k16, with its left operand in registers. A product runs
// as late as it may: at the wait that covers it.
namespace stagecraft::emulator {

// One thread's part of a product.
struct WarpgroupProduct {
  float (*c)[4];           // eight fragments
  const std::uint32_t* a;  // four words
  std::uint64_t b;         // a matrix descriptor
  bool row_major;
  bool adds;
  float error;  // added to each element, for tests that need faulty tensor cores
};

void warpgroup_fence();
void warpgroup_multiply(const WarpgroupProduct& product);
void warpgroup_commit();
void warpgroup_wait(int groups_left);
// For a thread that returns.
void require_no_products();

}  // namespace stagecraft::emulator
