// The emulator multiplies as wgmma does, and objects to each way of misusing it.

#include <numeric>

#include "kernels/cuda/attention/warpgroup_tiles.cuh"
#include "tests/emulator/fixture.h"

namespace stagecraft::emulator {
namespace {

using namespace cuda::warpgroup;

enum class Mistake : std::uint8_t {
  none,
  unpublished,
  no_barrier,
  no_fence,
  changes_left,
  changes_right,
  no_wait,
  reads_early,
};

// The product of a matrix of ones and one whose every element is its column's number.
__global__ void multiply_by_ones(float* out, Mistake mistake) {
  Tile& tile = aligned_shared<Tile>();
  const auto fill = [&] {
    for (int pack = threadIdx.x; pack < kSide * 8; pack += blockDim.x) {
      cuda::Pack values;
      std::iota(std::begin(values.values), std::end(values.values), pack % 8 * 8);
      const int row = pack / 8;
      cuda::store_pack(reinterpret_cast<cuda::Bf16*>(&tile.packs[row][pack % 8 ^ row % 8]), values);
    }
  };
  fill();
  if (mistake != Mistake::unpublished) cuda::wgmma::publish_shared_writes();
  if (mistake != Mistake::no_barrier) __syncthreads();

  const std::uint32_t ones = cuda::ptx::pack_bf16(1, 1);
  std::uint32_t left[] = {ones, ones, ones, ones};
  Square product;
  if (mistake != Mistake::no_fence) cuda::wgmma::begin();
  cuda::wgmma::multiply<true, false>(product.fragments[0], left, tile.descriptor());
  cuda::wgmma::commit();
  if (mistake == Mistake::changes_left) left[0] = 0;
  if (mistake == Mistake::changes_right) fill();
  if (mistake == Mistake::reads_early) out[threadIdx.x] = product(0, 3);
  if (mistake != Mistake::no_wait) cuda::wgmma::await<0>();
  if (mistake != Mistake::reads_early) out[threadIdx.x] = product(0, 3);
}

class Warpgroup : public EmulatorTest {
 protected:
  std::vector<float> run(Mistake mistake, unsigned threads = 128) {
    const Buffer out = upload(std::vector<float>(threads));
    cuda::launch(multiply_by_ones, {1, threads, kSharedBytes<Tile>, cuda::native(*stream_)},
                 reinterpret_cast<float*>(out.get()), mistake);
    return download(out, threads);
  }
};

TEST_F(Warpgroup, AProductArrivesAtItsWait) {
  const std::vector<float> result = run(Mistake::none);
  for (int thread = 0; thread < 128; ++thread) {
    EXPECT_EQ(result[thread], kDepth * (9 + thread % 4 * 2)) << thread;
  }
  EXPECT_THAT(run(Mistake::reads_early), testing::Each(0));
}

TEST_F(Warpgroup, EachMisuseIsAFault) {
  EXPECT_DEATH(run(Mistake::unpublished), "has not run fence.proxy.async");
  EXPECT_DEATH(run(Mistake::no_barrier), "race in shared memory|has not run fence.proxy.async");
  EXPECT_DEATH(run(Mistake::no_fence), "no wgmma.fence");
  EXPECT_DEATH(run(Mistake::changes_left), "left operand of a wgmma changed");
  EXPECT_DEATH(run(Mistake::changes_right), "race in shared memory|has not run fence.proxy.async");
  EXPECT_DEATH(run(Mistake::no_wait), "returns before its wgmma is done");
  EXPECT_DEATH(run(Mistake::none, 96), "whole warpgroups");
}

}  // namespace
}  // namespace stagecraft::emulator
