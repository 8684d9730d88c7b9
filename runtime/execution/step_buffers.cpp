#include "runtime/execution/step_buffers.h"

#include <cmath>
#include <numeric>

namespace stagecraft {

std::int64_t StepBuffers::total_count(const BatchShape& shape, std::int64_t norm_tiles) {
  return norm_tiles + std::int64_t{shape.microbatches} * shape.replicas;
}

std::int64_t StepBuffers::bytes_for(const BatchShape& shape, std::int64_t norm_tiles) {
  return round_up(Batch::layout(shape, nullptr).bytes(), kAlignment) +
         round_up((total_count(shape, norm_tiles) + 1) * size_of(DType::fp32), kAlignment);
}

StepBuffers::StepBuffers(Device& device, const BatchShape& shape, std::int64_t norm_tiles,
                         int pipeline)
    : shape_(shape),
      norm_tiles_(norm_tiles),
      pipeline_(pipeline),
      slab_(device, bytes_for(shape, norm_tiles)),
      inputs_(Batch::layout(shape,
                            slab_.take(DType::int32, Batch::layout(shape, nullptr).size()).data)),
      results_(slab_.take(DType::fp32, total_count(shape, norm_tiles) + 1)),
      on_host_(device.allocate(losses_and_norm().bytes(), Memory::pinned_host)) {}

void StepBuffers::upload(const Batch& batch, Stream& stream) const {
  stream.copy(inputs_.data, batch.whole().data, inputs_.bytes(), Copy::host_to_device);
}

Microbatch StepBuffers::microbatch(int index) const {
  return {.tokens = Batch::field(inputs_, index, Batch::kTokens),
          .targets = Batch::field(inputs_, index, Batch::kTargets),
          .order = Batch::field(inputs_, index, Batch::kOrder),
          .loss = losses_and_norm().element_range(
              std::int64_t{pipeline_} * shape_.microbatches + index, 1),
          .gradient_scale = 1.0F / static_cast<float>(shape_.tokens())};
}

void StepBuffers::take_norm(Ops& ops, Stream& stream) const {
  ops.run(Total{.out = squared_norm(), .x = squares()});
  const Tensor results = losses_and_norm();
  stream.copy(on_host_.get(), results.data, results.bytes(), Copy::device_to_host);
}

StepTotals StepBuffers::totals_on_host() const {
  const auto* losses = reinterpret_cast<const float*>(on_host_.get());
  const float* norm_squared = losses + losses_and_norm().size() - 1;
  return {.loss_sum = std::accumulate(losses, norm_squared, 0.0),
          .gradient_norm = std::sqrt(static_cast<double>(*norm_squared))};
}

}  // namespace stagecraft
