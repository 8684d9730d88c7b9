#include "runtime/execution/parameter_store.h"

#include <algorithm>

namespace stagecraft {
namespace {

void upload(const void* values, const Tensor& to, Stream& stream) {
  if (to.size() == 0) return;
  stream.copy(to.data, values, to.bytes(), Copy::host_to_device);
  stream.synchronize();
}

}  // namespace

ParameterStore::ParameterStore(Device& device, const Model& model, const Plan& plan,
                               const RankMemory& memory, std::byte* arena, int rank)
    : model_(model),
      weights_(device, memory.weights),
      gradients_(device, memory.gradients),
      optimizer_(device, memory.optimizer),
      buckets_(model.buckets().size()),
      held_(model.layer_count()) {
  const DType dtype = model.shape().dtype;
  const bool trains = plan.purpose == Purpose::train;
  for (std::size_t index = 0; index < buckets_.size(); ++index) {
    const Sharing::Shard* shard = plan.sharing[index].shard_of(rank);
    if (shard == nullptr) continue;
    const std::int64_t size = model.buckets()[index].size();
    State& bucket = buckets_[index];
    bucket.weights = weights_.take(dtype, size);
    for (const Sharing::Holder& holder : plan.sharing[index].holders) {
      if (holder.rank != rank) continue;
      bucket.gradients[holder.layer] = trains ? gradients_.take(DType::fp32, size) : Tensor{};
    }
    if (!trains) continue;
    bucket.shard = *shard;
    const bool has_master = has_master_weights(plan, size_of(dtype));
    const OffloadedState* lodging = plan.program_of(rank).offloaded_state_of(index);
    const Tensor state{lodging != nullptr
                           ? arena + lodging->offset
                           : optimizer_.take(DType::fp32, (has_master ? 3 : 2) * shard->count).data,
                       DType::fp32, has_master ? 3 : 2, shard->count};
    bucket.first_moment = state.row_range(0, 1);
    bucket.second_moment = state.row_range(1, 1);
    bucket.master = has_master ? state.row_range(2, 1) : bucket.shard_of(bucket.weights);
  }

  for (int layer = 0; layer < model.layer_count(); ++layer) {
    for (const int index : model.layer(layer).buckets()) {
      const State& bucket = buckets_[index];
      if (!bucket.gradients.contains(layer)) continue;
      held_[layer].push_back({bucket.weights, bucket.gradients.at(layer)});
    }
  }
}

void ParameterStore::initialize(const WeightSource& source, Stream& stream) {
  for (std::size_t index = 0; index < buckets_.size(); ++index) {
    const State& bucket = buckets_[index];
    if (!bucket.weights) continue;
    const std::vector<float> values = source.read_bucket(model_.buckets()[index]);
    for (const Tensor& moment : {bucket.first_moment, bucket.second_moment}) {
      if (moment.size() > 0) stream.zero(moment.data, moment.bytes());
    }
    if (bucket.master.data != bucket.shard_of(bucket.weights).data) {
      upload(values.data() + bucket.shard.first, bucket.master, stream);
    }
    if (bucket.weights.dtype == DType::fp32) {
      upload(values.data(), bucket.weights, stream);
      continue;
    }
    std::vector<std::uint16_t> rounded(values.size());
    std::ranges::transform(values, rounded.begin(), to_bf16);
    upload(rounded.data(), bucket.weights, stream);
  }
  stream.synchronize();
}

}  // namespace stagecraft
