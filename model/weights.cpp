#include "model/weights.h"

#include <cmath>

#include "model/random.h"

namespace stagecraft {
namespace {

// The sum of four uniform draws, scaled to mean 0 and variance 1: a bell that ends at 3.46. Unlike
// a true normal it needs no libm, whose last bit can differ between the hosts of one job.
float bell_draw(std::uint64_t bits) {
  constexpr std::uint64_t kMask = 0xffff;
  const auto sum = static_cast<std::int32_t>((bits & kMask) + (bits >> 16 & kMask) +
                                             (bits >> 32 & kMask) + (bits >> 48));
  return static_cast<float>(sum - 2 * 0xffff) * (std::sqrt(3.0F) / 65536);
}

class RandomWeights final : public WeightSource {
 public:
  explicit RandomWeights(std::uint64_t seed) : seed_(seed) {}

  void read(const Parameter& parameter, std::span<float> values) const override {
    const std::uint64_t key = random_key(seed_, parameter.name);
    const auto [mean, deviation] = parameter.initializer;
    for (std::size_t index = 0; index < values.size(); ++index) {
      values[index] = mean + deviation * bell_draw(random_bits(key, index));
    }
  }

 private:
  std::uint64_t seed_;
};

}  // namespace

std::vector<float> WeightSource::read_bucket(const Bucket& bucket) const {
  std::vector<float> flat(bucket.size());
  for (const Parameter& parameter : bucket.parameters()) {
    read(parameter, std::span(flat).subspan(parameter.offset, parameter.size()));
  }
  return flat;
}

std::unique_ptr<WeightSource> random_weights(std::uint64_t seed) {
  return std::make_unique<RandomWeights>(seed);
}

}  // namespace stagecraft
