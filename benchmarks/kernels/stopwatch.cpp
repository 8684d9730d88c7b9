#include "benchmarks/kernels/stopwatch.h"

#include <algorithm>
#include <cstddef>

#include "kernels/every_path.h"

namespace stagecraft::bench {
namespace {

constexpr std::size_t kLeastBatches = 3;
constexpr double kUsualBatches = 25;
constexpr double kMostCallsInBatch = 200;

}  // namespace

Stopwatch::Stopwatch(Device& device, DType dtype, const StopwatchOptions& options)
    : device_(device),
      options_(options),
      stream_(device.make_stream("bench", Priority::normal)),
      start_(device.make_event(Timing::on)),
      stop_(device.make_event(Timing::on)),
      operands_(device, *stream_, dtype) {}

std::unique_ptr<Ops> Stopwatch::make_ops() const {
  std::unique_ptr<Ops> ops = device_.make_ops(*stream_, options_.ops);
  enable_every_path(*ops);
  return ops;
}

const std::vector<FastPath>& Stopwatch::check_fast_paths(HeadShape heads) {
  const std::unique_ptr<Ops> ops = make_ops();
  ops->check_fast_paths(operands_.dtype(), heads);
  failed_ = ops->fast_paths();
  std::erase_if(failed_, [](const FastPath& path) { return path.failure.empty(); });
  return failed_;
}

std::vector<Measurement> Stopwatch::measure(const Case& timed) {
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

double Stopwatch::median_seconds(const std::vector<Call>& calls, Ops& ops) {
  std::size_t turn = 0;
  const auto run_batch = [&](int count) {
    stream_->record(*start_);
    for (int i = 0; i < count; ++i) calls[turn++ % calls.size()](ops);
    stream_->record(*stop_);
    stream_->synchronize();
    return stop_->seconds_since(*start_);
  };
  run_batch(1);  // builds the plan
  const double budget = options_.seconds_per_measurement;
  const double fitting = budget > 0 ? budget / kUsualBatches / run_batch(1) : 1;
  const auto count = static_cast<int>(std::clamp(fitting, 1.0, kMostCallsInBatch));

  std::vector<double> batches;
  double spent = 0;
  while (spent < budget || batches.size() < kLeastBatches)
    spent += batches.emplace_back(run_batch(count));
  std::sort(batches.begin(), batches.end());
  return batches[batches.size() / 2] / count;
}

}  // namespace stagecraft::bench
