#include "benchmarks/kernels/runner.h"

#include <cstddef>

#include "kernels/every_path.h"
#include "runtime/profile/probes.h"

namespace stagecraft::bench {
namespace {

constexpr int kBatches = 25;

}  // namespace

Runner::Runner(Device& device, DType dtype, const RunnerOptions& options)
    : device_(device),
      options_(options),
      stream_(device.make_stream("bench", Priority::normal)),
      timer_(device),
      operands_(device, *stream_, dtype) {}

std::unique_ptr<Ops> Runner::make_ops() const {
  std::unique_ptr<Ops> ops = device_.make_ops(*stream_, options_.ops);
  enable_every_path(*ops);
  return ops;
}

const std::vector<FastPath>& Runner::check_fast_paths(HeadShape heads) {
  const std::unique_ptr<Ops> ops = make_ops();
  ops->check_fast_paths(operands_.dtype(), heads);
  failed_ = ops->fast_paths();
  std::erase_if(failed_, [](const FastPath& path) { return path.failure.empty(); });
  return failed_;
}

std::vector<Measurement> Runner::measure(const Case& timed) {
  const std::unique_ptr<Ops> ops = make_ops();
  for (const FastPath& path : failed_) ops->disable_fast_path(path.name);
  std::vector<Call> calls;
  do {
    calls.push_back(timed.prepare(operands_, *ops, *stream_));
  } while (operands_.moved_bytes() < options_.rotation_bytes);
  const std::int64_t bytes = operands_.moved_bytes() / std::ssize(calls);

  std::vector<Measurement> measurements;
  for (std::vector<std::string> taken; measurements.empty() || !taken.empty();) {
    if (!taken.empty()) ops->disable_fast_path(taken.front());
    const std::vector<FastPath> before = ops->fast_paths();
    const double seconds = median_seconds(calls, *ops);
    const std::vector<FastPath> after = ops->fast_paths();
    taken.clear();
    std::string paths;
    for (std::size_t i = 0; i < after.size(); ++i) {
      if (after[i].uses == before[i].uses) continue;
      taken.push_back(after[i].name);
      paths += (paths.empty() ? "" : ", ") + after[i].name;
    }
    measurements.push_back({paths.empty() ? "none" : paths, seconds, bytes});
  }
  operands_.clear();
  return measurements;
}

double Runner::median_seconds(const std::vector<Call>& calls, Ops& ops) {
  std::size_t turn = 0;
  ProcessGroup alone;
  const Batches batches{options_.seconds_per_measurement / kBatches, kBatches};
  return median_call_seconds(alone, batches, [&](int count) {
    timer_.start(*stream_);
    for (int i = 0; i < count; ++i) calls[turn++ % calls.size()](ops);
    timer_.stop(*stream_);
    stream_->synchronize();
    return timer_.seconds();
  });
}

}  // namespace stagecraft::bench
