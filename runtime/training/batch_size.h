#pragma once

#include <cstdint>
#include <optional>

#include "kernels/device.h"
#include "model/config.h"

// The one rule for the size and count of microbatches. They shape a run's result, so the rule is
// given no rank count, free memory or timing.
namespace stagecraft {

// The microbatch size that a model comes with. A CPU uses it, and a GPU uses more unless it is
// fixed.
struct BaseMicrobatch {
  std::int64_t samples = 1;
  bool fixed = false;
};

struct BatchRequest {
  ModelConfig config;
  std::int64_t seq = 1;
  BaseMicrobatch base;
  DeviceKind device = DeviceKind::cpu;
  int replicas = 1;

  // What the user gave.
  std::optional<std::int64_t> microbatch_size;
  std::optional<int> microbatches;
  std::optional<std::int64_t> global_batch;  // samples in a step, over all replicas

  std::optional<std::int64_t> data_tokens;    // small data gets smaller steps
  std::optional<std::int64_t> resumed_batch;  // samples in a step of the run that is resumed
};

struct BatchSize {
  std::int64_t microbatch_size = 1;
  int microbatches = 1;  // of one replica

  std::int64_t samples() const { return microbatch_size * microbatches; }
  bool operator==(const BatchSize&) const = default;
};

// Keeps what the user gave, and chooses the rest. A resumed run gets the batch that is nearest to
// its own. Throws std::invalid_argument if what was given does not go together.
BatchSize choose_batch(const BatchRequest& request);

}  // namespace stagecraft
