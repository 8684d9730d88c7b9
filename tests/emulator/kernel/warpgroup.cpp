// The layouts and rules are those of the PTX ISA's section "Asynchronous Warpgroup Level Matrix
// Multiply-Accumulate Instructions". Each warp's 16 rows depend on no other warp, so warps run
// apart.

#include "tests/emulator/kernel/warpgroup.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "kernels/tensor.h"
#include "tests/emulator/kernel/block.h"
#include "tests/emulator/kernel/shared_memory.h"
#include "tests/emulator/state.h"

namespace stagecraft::emulator {
namespace {

constexpr int kRows = 16;  // of a warp
constexpr int kDepth = 16;
constexpr int kCols = 64;
constexpr int kPack = 8;  // the elements in 16 bytes
constexpr int kSwizzleBytes = 128;

struct Started {
  WarpgroupProduct product;
  std::array<std::uint32_t, 4> a;  // as it was then
  int age = 0;                     // the commits since
};

struct ThreadProducts {
  std::vector<Started> started;
  bool fenced = false;
};

std::array<ThreadProducts, kMaxThreads>& threads = *new std::array<ThreadProducts, kMaxThreads>;

using Right = std::array<std::array<float, kCols>, kDepth>;

// The operand's lines of 128 bytes run along its contiguous dimension, in groups of eight.
Right read_right_operand(std::uint64_t descriptor, bool row_major) {
  require(descriptor >> 62 == 1 && (descriptor >> 49 & 7) == 0,
          "only wgmma's 128-byte swizzle, with no base offset, is emulated");
  const std::uint32_t start = (descriptor & 0x3fff) << 4;
  const std::uint32_t group_stride = (descriptor >> 32 & 0x3fff) << 4;
  Right right;
  for (int line = 0; line < (row_major ? kDepth : kCols); ++line) {
    for (int first = 0; first < (row_major ? kCols : kDepth); first += kPack) {
      const std::uint32_t address =
          start + line / 8 * group_stride + line % 8 * kSwizzleBytes + 2 * first;
      std::array<std::uint16_t, kPack> pack;
      read_published(address ^ (address / kSwizzleBytes % 8) << 4, pack.data(), sizeof(pack));
      for (int i = 0; i < kPack; ++i) {
        (row_major ? right[line][first + i] : right[first + i][line]) = from_bf16(pack[i]);
      }
    }
  }
  return right;
}

void multiply(const Lanes<Started>& lanes) {
  const WarpgroupProduct& shared = lanes[0]->product;
  const Right right = read_right_operand(shared.b, shared.row_major);
  std::array<std::array<float, kCols>, kRows> product{};
  for (int lane = 0; lane < kWarpSize; ++lane) {
    const Started& own = *lanes[lane];
    require(own.product.b == shared.b, "the lanes of a wgmma give different descriptors");
    require(std::equal(own.a.begin(), own.a.end(), own.product.a),
            "the left operand of a wgmma changed before the wait for it");
    for (int i = 0; i < 8; ++i) {
      const float left = from_bf16(static_cast<std::uint16_t>(own.a[i / 2] >> i % 2 * 16));
      const auto& from = right[lane % 4 * 2 + i % 2 + i / 4 * 8];
      auto& to = product[lane / 4 + i / 2 % 2 * 8];
      for (int col = 0; col < kCols; ++col) to[col] += left * from[col];
    }
  }
  for (int lane = 0; lane < kWarpSize; ++lane) {
    for (int i = 0; i < kRows * kCols / kWarpSize; ++i) {
      float& c = lanes[lane]->product.c[i / 4][i % 4];
      c = (shared.adds ? c : 0) + shared.error +
          product[lane / 4 + i / 2 % 2 * 8][i / 4 * 8 + lane % 4 * 2 + i % 2];
    }
  }
}

}  // namespace

void warpgroup_fence() { threads[running.thread].fenced = true; }

void warpgroup_multiply(const WarpgroupProduct& product) {
  ThreadProducts& own = threads[running.thread];
  require(own.fenced, "a wgmma has had no wgmma.fence since the last wait");
  require(blockDim.x * blockDim.y * blockDim.z % (4 * kWarpSize) == 0,
          "a block that runs wgmma must be whole warpgroups");
  // The hardware may read the right operand at any time from now until the wait.
  if (lane() == 0) read_right_operand(product.b, product.row_major);
  own.started.push_back({product, {product.a[0], product.a[1], product.a[2], product.a[3]}});
}

void warpgroup_commit() {
  for (Started& started : threads[running.thread].started) ++started.age;
}

void warpgroup_wait(int groups_left) {
  ThreadProducts& own = threads[running.thread];
  auto next = own.started.begin();
  for (; next != own.started.end() && next->age > groups_left; ++next) {
    warp_collective(*next, multiply);
  }
  own.started.erase(own.started.begin(), next);
  own.fenced = false;
}

void require_no_products() {
  require(threads[running.thread].started.empty(), "a thread returns before its wgmma is done");
  threads[running.thread].fenced = false;
}

}  // namespace stagecraft::emulator
