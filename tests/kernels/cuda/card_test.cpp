// What follows from the kind of card: the fast paths that start on, and the margin for NCCL.

#include <gmock/gmock.h>

#include "kernels/cuda/fast_paths.h"
#include "tests/emulator/control.h"
#include "tests/kernels/cuda/emulated_ops.h"

namespace stagecraft::test {
namespace {

using cuda::Path;
using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(CardDefaults, GeluEpiloguesAreOnOnlyOnHopper) {
  for (const int generation : {8, 9, 10, 12}) {
    cuda::FastPaths paths({.generation = generation});
    for (const Path path : {Path::gelu_epilogue, Path::gelu_gradient_epilogue}) {
      EXPECT_EQ(paths[path].enabled, generation == 9) << paths[path].name << " on " << generation;
    }
  }
}

TEST(CardDefaults, OnlyAPathThatCanRunCanBeEnabled) {
  cuda::FastPaths paths({.generation = 8});
  paths.enable("gelu-epilogue");
  EXPECT_TRUE(paths[Path::gelu_epilogue].enabled);
  EXPECT_THAT([&] { paths.enable("warpgroup-attention"); },
              ThrowsMessage<std::invalid_argument>(HasSubstr("needs compute capability 9")));
}

using Margin = EmulatedOps;

// The emulated card has four multiprocessors.
TEST_F(Margin, IsLeftOutOfPlansAndOneWaveGrids) {
  constexpr std::int64_t kRows = 512;
  constexpr std::int64_t kWidth = 64;
  const Tensor x = random(kRows, kWidth);
  const Tensor stats = tensors_.input(Values(2 * kRows, 1), DType::fp32, kRows, 2);
  const auto blocks_of_a_norm = [&](int margin) {
    ops_ = device_->make_ops(*stream_, {.sm_margin = margin});
    const emulator::Counters before = emulator::counters();
    ops_->run(LinearForward{output(kRows, kWidth), x, random(kWidth, kWidth)});
    ops_->run(LayerNormBackward{.d_x = output(kRows, kWidth),
                                .d_weight = output(1, kWidth, DType::fp32),
                                .d_out = x,
                                .x = x,
                                .stats = stats,
                                .weight = random(1, kWidth),
                                .norm = Norm::rms});
    stream_->synchronize();
    const emulator::Counters after = emulator::counters();
    EXPECT_EQ(after.planned_multiprocessors - before.planned_multiprocessors, 4 - margin);
    return after.blocks - before.blocks;
  };
  EXPECT_EQ(blocks_of_a_norm(0) - blocks_of_a_norm(3), 3);
}

TEST_F(Margin, CannotBeTheWholeCard) {
  EXPECT_THAT([&] { device_->make_ops(*stream_, {.sm_margin = 4}); },
              ThrowsMessage<std::invalid_argument>(HasSubstr("has 4 multiprocessors")));
}

}  // namespace
}  // namespace stagecraft::test
