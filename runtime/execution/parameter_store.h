#pragma once

#include <map>
#include <vector>

#include "model/model.h"
#include "model/weights.h"
#include "runtime/execution/slab.h"
#include "scheduler/lowering/plan.h"

namespace stagecraft {

// The weights, gradients and optimizer state that one rank holds.
class ParameterStore {
 public:
  struct State {
    Tensor weights;                   // absent if the rank holds none of the bucket
    std::map<int, Tensor> gradients;  // by the layer that writes it

    // The rank's shard, all in fp32. The master weights may be `weights` themselves.
    Sharing::Shard shard = {};
    Tensor master;
    Tensor first_moment;
    Tensor second_moment;

    Tensor shard_of(const Tensor& whole) const {
      return whole.element_range(shard.first, shard.count);
    }
    // After the reduction, the shard's gradient over all holders.
    Tensor summed_gradient() const { return shard_of(gradients.begin()->second); }
  };

  // State that the plan offloads lodges in the arena.
  ParameterStore(Device& device, const Model& model, const Plan& plan, const RankMemory& memory,
                 std::byte* arena, int rank);

  // Sets the weights, and clears the optimizer's moments. Blocks.
  void initialize(const WeightSource& source, Stream& stream);
  void clear_gradients(Stream& stream) const { gradients_.clear(stream); }

  const State& bucket(int index) const { return buckets_[index]; }
  // Empty if the rank does not run the layer.
  std::span<const HeldBucket> held_by(int layer) const { return held_[layer]; }
  std::int64_t bytes() const { return weights_.bytes() + gradients_.bytes() + optimizer_.bytes(); }

 private:
  const Model& model_;
  Slab weights_;
  Slab gradients_;
  Slab optimizer_;
  std::vector<State> buckets_;
  std::vector<std::vector<HeldBucket>> held_;
};

}  // namespace stagecraft
