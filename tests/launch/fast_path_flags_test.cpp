// The flags that steer the CUDA kernels, on the emulator.

#include "tests/launch/train_fixture.h"

namespace stagecraft::test {
namespace {

class KernelFlags : public Train {
 protected:
  Outcome train_on_gpu(const Words& flags) const {
    return run_program("stagecraft-emulated", 0,
                       command() +
                           Words{"--device", "cuda", "--data", "synthetic", "--microbatch-size",
                                 "1", "--microbatches", "1", "--json"} +
                           flags);
  }
};

TEST_F(KernelFlags, EnableReachesTheKernels) {
  expect_refusal(train_on_gpu({"--enable", "gelu"}), {"--enable names 'gelu'", "gelu-epilogue"});
  expect_refusal(train_on_gpu({"--enable", "gelu-epilogue", "--disable", "gelu-epilogue"}),
                 {"both name 'gelu-epilogue'"});
  expect_refusal(train_on_gpu({"--enable", "cudnn-attention"}), {"cannot be enabled"});
}

TEST_F(KernelFlags, TheMarginReachesTheKernels) {
  EXPECT_EQ(train_on_gpu({"--sm-margin", "3"}).exit_code, 0);
  expect_refusal(train_on_gpu({"--sm-margin", "4"}), {"--sm-margin is 4", "4 multiprocessors"});
}

}  // namespace
}  // namespace stagecraft::test
