#include "runtime/optimizer/parameter_store.h"

#include <algorithm>

#include "runtime/optimizer/spec.h"

namespace stagecraft {

ParameterStore::ParameterStore(Device& device, const Model& model, const Plan& plan,
                               const RankMemory& memory, std::byte* arena, int rank)
    : model_(model),
      weights_(device, memory.weights),
      gradients_(device, memory.gradients),
      optimizer_(device, memory.optimizer),
      staging_(device, memory.staging),
      buckets_(model.buckets().size()),
      held_(model.layer_count()) {
  const bool trains = plan.purpose == Purpose::train;
  for (int index = 0; index < plan.buckets(); ++index) {
    const Sharding& sharding = plan.sharding_of(index, rank);
    const Sharding::Shard* shard = sharding.shard_of(rank);
    if (shard == nullptr) continue;
    const Bucket& bucket = model.buckets()[index];
    State& state = buckets_[index];
    state.slice = plan.slice_of(index, rank);
    state.weights = weights_.take(model.shape().dtype, bucket.size());
    for (const Sharding::Holder& holder : sharding.holders) {
      if (holder.rank != rank) continue;
      state.gradients[holder.layer] =
          trains ? gradients_.take(DType::fp32, bucket.size()) : Tensor{};
    }
    if (!trains) continue;
    state.shard = *shard;
    state.first_tile = sharding.first_tile + shard->first / kNormTile;
    state.matrix_elements =
        std::clamp<std::int64_t>(bucket.matrix_size() - shard->first, 0, shard->count);

    // A row for each moment, and one for the master weights if they are not the working ones.
    const std::int64_t moments = std::ssize(kAdamW.moments);
    Tensor rows{nullptr, DType::fp32, moments + (plan.has_master_weights() ? 1 : 0), shard->count};
    const OffloadedState* offloaded = plan.program_of(rank).offloaded_state_of(index);
    rows.data = offloaded != nullptr ? arena + offloaded->offset
                                     : optimizer_.take(DType::fp32, rows.size()).data;
    for (std::int64_t row = 0; row < moments; ++row)
      state.moments.push_back(rows.row_range(row, 1));
    state.master =
        plan.has_master_weights() ? rows.row_range(moments, 1) : state.shard_of(state.weights);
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
    const std::vector<float> values = source.read_bucket(model_.buckets()[index], bucket.slice);
    for (const Tensor& moment : bucket.moments) {
      if (moment.size() > 0) stream.zero(moment.data, moment.bytes());
    }
    if (bucket.master.data != bucket.shard_of(bucket.weights).data) {
      upload_weights(std::span(values).subspan(bucket.shard.first), bucket.master, stream);
    }
    upload_weights(values, bucket.weights, stream);
  }
  stream.synchronize();
}

}  // namespace stagecraft
