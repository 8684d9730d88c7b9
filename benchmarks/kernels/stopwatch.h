#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "benchmarks/kernels/cases.h"
#include "benchmarks/kernels/operands.h"
#include "kernels/device.h"

namespace stagecraft::bench {

struct Measurement {
  std::string paths;  // the fast paths that the call took
  double seconds;     // the median, for one call
  std::int64_t bytes;
};

struct StopwatchOptions {
  // Calls take turns over sets of operands that come to this much, so that the cache is cold.
  std::int64_t rotation_bytes;
  double seconds_per_measurement;
  OpsOptions ops;
};

// Times ops by device events.
class Stopwatch {
 public:
  Stopwatch(Device& device, DType dtype, const StopwatchOptions& options);

  // Runs the start-up check that training runs, and gives the paths that failed it, which stay off.
  const std::vector<FastPath>& check_fast_paths(HeadShape heads);

  // First with every fast path on, then with those that the call takes switched off one by one.
  std::vector<Measurement> measure(const Case& timed);

 private:
  std::unique_ptr<Ops> make_ops() const;
  double median_seconds(const std::vector<Call>& calls, Ops& ops);

  Device& device_;
  StopwatchOptions options_;
  std::unique_ptr<Stream> stream_;
  std::unique_ptr<Event> start_;
  std::unique_ptr<Event> stop_;
  Operands operands_;
  std::vector<FastPath> failed_;
};

}  // namespace stagecraft::bench
