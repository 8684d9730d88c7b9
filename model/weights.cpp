#include "model/weights.h"

#include <algorithm>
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
    for (std::size_t index = 0; index < values.size(); ++index) {
      values[index] = parameter.mean + parameter.deviation * bell_draw(random_bits(key, index));
    }
  }

 private:
  std::uint64_t seed_;
};

}  // namespace

std::vector<float> WeightSource::read_bucket(const Bucket& bucket, int slice) const {
  std::vector<float> flat(bucket.size());
  for (const Parameter& parameter : bucket.parameters()) {
    if (bucket.slices() == 1) {
      read(parameter, std::span(flat).subspan(parameter.offset, parameter.size()));
      continue;
    }
    std::vector<float> whole(parameter.size());
    read(parameter, whole);
    const Region region = parameter.region_of(slice);
    for (std::int64_t done = 0; done < region.count; done += region.columns) {
      const std::int64_t row = (region.first + done) / region.columns;
      std::copy_n(&whole[row * parameter.cols + region.first_column], region.columns,
                  &flat[parameter.offset + done]);
    }
  }
  return flat;
}

void upload_weights(std::span<const float> values, const Tensor& to, Stream& stream) {
  if (to.size() == 0) return;
  std::vector<std::uint16_t> rounded(to.dtype == DType::bf16 ? to.size() : 0);
  std::ranges::transform(values.first(rounded.size()), rounded.begin(), to_bf16);
  const void* from = rounded.empty() ? static_cast<const void*>(values.data()) : rounded.data();
  stream.copy(to.data, from, to.bytes(), Copy::host_to_device);
  stream.synchronize();
}

std::unique_ptr<WeightSource> random_weights(std::uint64_t seed) {
  return std::make_unique<RandomWeights>(seed);
}

}  // namespace stagecraft
