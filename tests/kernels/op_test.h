#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <ostream>
#include <set>
#include <string>
#include <vector>

#include "kernels/device.h"
#include "tests/kernels/reference.h"
#include "tests/support/backend.h"
#include "tests/support/tensors.h"
#include "tests/support/values.h"

namespace stagecraft::test {

using reference::Matrix;

struct Setting {
  Backend backend;
  int threads = 1;
};

// Every back end, and the CPU on three threads too.
std::vector<Setting> all_settings();
std::ostream& operator<<(std::ostream& out, const Setting& setting);

// Allows also for the fp32 rounding of intermediate values that are `magnitude` times the result.
Tolerance widened(Tolerance tolerance, double magnitude);

struct Expected {
  std::string name;
  Tensor tensor;
  Values values;
  Tolerance tolerance;
};

class OpTest : public testing::TestWithParam<Setting> {
 protected:
  void SetUp() override;

  static DType dtype() { return GetParam().backend.dtype; }
  static bool on_cpu() { return GetParam().backend.kind == DeviceKind::cpu; }
  // `cols`, or the next width that the back end accepts.
  static std::int64_t width(std::int64_t cols);
  static Tolerance tolerance(int roundings = 1) { return tolerance_of(dtype(), roundings); }
  static Tolerance fp32_tolerance() { return tolerance_of(DType::fp32); }

  // Normal values that the compute type holds exactly, different at each call.
  Matrix random(std::int64_t rows, std::int64_t cols, double deviation = 1, double mean = 0);
  Matrix random_fp32(std::int64_t rows, std::int64_t cols, double deviation = 1);

  Tensor input(const Matrix& matrix, DType type = dtype());
  Tensor in_place(const Matrix& matrix, DType type = dtype());
  Tensor output(std::int64_t rows, std::int64_t cols, DType type = dtype());
  Tensor indices(const Values& values);
  Values read(const Tensor& tensor) { return download(*stream_, tensor); }

  std::unique_ptr<Ops> make_ops() { return device_->make_ops(*stream_, options_); }

  // Runs the op with each fast path that it takes on and off. Each time, the results must be close
  // to those expected, come out the same after `freeze`, and be all that was written.
  // Afterwards the test starts afresh, with no tensors.
  template <typename Op>
  void verify(const Op& op, const std::vector<Expected>& results) {
    verify_call([&](Ops& ops) { ops.run(op); }, results);
  }

  // Whether the last `verify` took this fast path.
  bool took(const std::string& path) const { return taken_.contains(path); }
  // Whether the device has this fast path, and has it on.
  bool offers(const std::string& path);

  OpsOptions options_;

 private:
  using Call = std::function<void(Ops&)>;
  using Paths = std::set<std::string>;

  void verify_call(const Call& call, const std::vector<Expected>& results);
  // Gives the paths that the call took.
  Paths verify_without(const Paths& disabled, const Call& call,
                       const std::vector<Expected>& results);

  std::unique_ptr<Device> device_;
  std::unique_ptr<Stream> stream_;
  std::unique_ptr<GuardedTensors> tensors_;
  std::uint64_t seed_ = 0;
  Paths taken_;
};

}  // namespace stagecraft::test

// Declares a suite of op tests that runs in every setting.
#define STAGECRAFT_IN_ALL_SETTINGS(Suite)                              \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(all_settings()), \
                           testing::PrintToStringParamName())
