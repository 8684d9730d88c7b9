#include "tests/kernels/op_test.h"

#include <algorithm>
#include <cstdlib>
#include <iterator>
#include <utility>

#include "kernels/every_path.h"

namespace stagecraft::test {
namespace {

// Under compute-sanitizer, compiling cuDNN's plans would take most of the time.
bool without_cudnn() { return std::getenv("STAGECRAFT_WITHOUT_CUDNN") != nullptr; }

}  // namespace

std::vector<Setting> all_settings() {
  std::vector<Setting> settings;
  for (const Backend& backend : all_backends()) {
    settings.push_back({backend});
    if (backend.kind == DeviceKind::cpu) settings.push_back({backend, 3});
  }
  return settings;
}

std::ostream& operator<<(std::ostream& out, const Setting& setting) {
  out << setting.backend;
  return setting.threads > 1 ? out << '_' << setting.threads << "_threads" : out;
}

Tolerance widened(Tolerance tolerance, double magnitude) {
  tolerance.worst += 8 * magnitude * unit_roundoff(DType::fp32);
  tolerance.norm += 2 * magnitude * unit_roundoff(DType::fp32);
  return tolerance;
}

void OpTest::SetUp() {
  device_ = open_device_or_skip(GetParam().backend.kind, GetParam().threads);
  if (!device_) return;
  stream_ = device_->make_stream("test", Priority::normal);
  tensors_ = std::make_unique<GuardedTensors>(*device_, *stream_);
}

std::int64_t OpTest::width(std::int64_t cols) {
  return on_cpu() ? cols : round_up(cols, kCudaWidthMultiple);
}

Matrix OpTest::random(std::int64_t rows, std::int64_t cols, double deviation, double mean) {
  return {rows, cols, random_normal(rows * cols, dtype(), ++seed_, deviation, mean)};
}

Matrix OpTest::random_fp32(std::int64_t rows, std::int64_t cols, double deviation) {
  return {rows, cols, random_normal(rows * cols, DType::fp32, ++seed_, deviation)};
}

Tensor OpTest::input(const Matrix& matrix, DType type) {
  return tensors_->input(matrix.values, type, matrix.rows, matrix.cols);
}

Tensor OpTest::in_place(const Matrix& matrix, DType type) {
  return tensors_->in_place(matrix.values, type, matrix.rows, matrix.cols);
}

Tensor OpTest::output(std::int64_t rows, std::int64_t cols, DType type) {
  return tensors_->output(type, rows, cols);
}

Tensor OpTest::indices(const Values& values) {
  // Off the alignment that other tensors have, since ids may be anywhere.
  Values shifted{-1};
  shifted.insert(shifted.end(), values.begin(), values.end());
  return tensors_->input(shifted, DType::int32, 1, std::ssize(shifted))
      .element_range(1, std::ssize(values));
}

bool OpTest::offers(const std::string& path) {
  if (path.starts_with("cudnn") && without_cudnn()) return false;
  return std::ranges::any_of(make_ops()->fast_paths(), [&](const FastPath& candidate) {
    return candidate.name == path && candidate.enabled;
  });
}

void OpTest::verify_call(const Call& call, const std::vector<Expected>& results) {
  taken_.clear();
  Paths never;
  if (!on_cpu() && without_cudnn()) never = {"cudnn-attention"};
  std::set<Paths> seen{never};
  std::vector<Paths> waiting{never};
  while (!waiting.empty()) {
    const Paths disabled = std::move(waiting.back());
    waiting.pop_back();
    for (const std::string& path : verify_without(disabled, call, results)) {
      EXPECT_FALSE(disabled.contains(path)) << path << " ran though disabled";
      taken_.insert(path);
      Paths more = disabled;
      more.insert(path);
      if (seen.insert(more).second) waiting.push_back(more);
    }
  }
  tensors_ = std::make_unique<GuardedTensors>(*device_, *stream_);
}

OpTest::Paths OpTest::verify_without(const Paths& disabled, const Call& call,
                                     const std::vector<Expected>& results) {
  SCOPED_TRACE("disabled paths: " + testing::PrintToString(disabled));
  const std::unique_ptr<Ops> ops = make_ops();
  enable_every_path(*ops);
  for (const std::string& path : disabled) ops->disable_fast_path(path);

  tensors_->reset();
  call(*ops);
  std::vector<Values> first_run;
  for (const auto& [name, tensor, values, tolerance] : results) {
    first_run.push_back(read(tensor));
    EXPECT_TRUE(all_close(first_run.back(), values, tolerance)) << name;
  }
  EXPECT_TRUE(tensors_->intact());

  const std::int64_t workspace_bytes = ops->workspace_bytes();
  ops->freeze();
  tensors_->reset();
  call(*ops);
  for (std::size_t i = 0; i < results.size(); ++i) {
    EXPECT_TRUE(same_bits(read(results[i].tensor), first_run[i])) << results[i].name << ", again";
  }
  EXPECT_EQ(ops->workspace_bytes(), workspace_bytes);

  Paths taken;
  for (const FastPath& path : ops->fast_paths()) {
    if (path.uses > 0) taken.insert(path.name);
  }
  return taken;
}

}  // namespace stagecraft::test
