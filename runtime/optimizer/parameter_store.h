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
  // One bucket.
  struct State {
    Tensor weights;                   // absent if the rank holds none of the bucket
    std::map<int, Tensor> gradients;  // by the layer that writes it

    int slice = 0;  // of a bucket that is cut

    // The rank's shard.
    Sharding::Shard shard = {};
    std::int64_t first_tile = 0;       // the place of its first norm tile among the model's
    std::int64_t matrix_elements = 0;  // how many of its leading elements belong to matrices
    Tensor master;                     // fp32; this may be a part of `weights`
    std::vector<Tensor> moments;       // fp32, as OptimizerSpec has them

    Tensor shard_of(const Tensor& whole) const {
      return whole.element_range(shard.first, shard.count);
    }
    // After the reduction, the shard's gradient over all holders.
    Tensor summed_gradient() const { return shard_of(gradients.begin()->second); }
  };

  // Optimizer state that the plan offloads lies in the arena.
  ParameterStore(Device& device, const Model& model, const Plan& plan, const RankMemory& memory,
                 std::byte* arena, int rank);

  // Sets the weights, and clears the optimizer's moments. Blocks.
  void initialize(const WeightSource& source, Stream& stream);
  void clear_gradients(Stream& stream) const { gradients_.clear(stream); }

  const State& bucket(int index) const { return buckets_[index]; }
  // Empty if the rank does not run the layer.
  std::span<const HeldBucket> held_by(int layer) const { return held_[layer]; }
  std::byte* staging() const { return staging_.data(); }
  std::int64_t bytes() const {
    return weights_.bytes() + gradients_.bytes() + optimizer_.bytes() + staging_.bytes();
  }

 private:
  const Model& model_;
  Slab weights_;
  Slab gradients_;
  Slab optimizer_;
  Slab staging_;
  std::vector<State> buckets_;
  std::vector<std::vector<HeldBucket>> held_;
};

}  // namespace stagecraft
