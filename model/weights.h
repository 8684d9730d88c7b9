#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "model/parameters.h"

namespace stagecraft {

// Where a run's first weights come from.
class WeightSource {
 public:
  virtual ~WeightSource() = default;
  // Writes the parameter's rows * cols values, in row-major order.
  virtual void read(const Parameter& parameter, std::span<float> values) const = 0;

  // All of the bucket's parameters, laid out as in its flat buffer, with zeros in the gaps.
  std::vector<float> read_bucket(const Bucket& bucket) const;
};

// Each value depends on the seed, its parameter's name and its index alone.
std::unique_ptr<WeightSource> random_weights(std::uint64_t seed);

}  // namespace stagecraft
