#pragma once

#include <cmath>
#include <span>
#include <vector>

#include "comm/transport.h"
#include "runtime/execution/parameter_store.h"

namespace stagecraft {

struct AdamWSettings {
  double lr = 0;
  double beta1 = 0.9;
  double beta2 = 0.95;
  double epsilon = 1e-8;
  double weight_decay = 0.1;
  double max_norm = 1;  // 0 is no clipping

  // Errs toward no, since devices round the clipping factor in their own ways.
  bool leaves_unclipped(double norm) const {
    return std::isfinite(norm) && (max_norm == 0 || norm + 1e-6 < max_norm * (1 - 1e-5));
  }
};

// AdamW over buckets that may have several holders. Each rank that holds a bucket takes one shard:
// it receives the other holders' gradients for that shard, sums all in the holders' order, updates
// it, and sends the new weights back. So copies cannot drift apart, each element counts once in the
// norm, and no sum depends on how the network is wired.
class Optimizer {
 public:
  Optimizer(Device& device, const Model& model, const Plan& plan, const RankMemory& memory,
            const ParameterStore& store, int rank);

  // In this order, with an exchange of each list of messages before and after the update.
  std::span<const Message> gradient_messages(int bucket) const {
    return buckets_[bucket].gradients;
  }
  // `squares` has a place for each block of the model, of which this writes the shard's.
  void reduce(int bucket, const Tensor& squares, Ops& ops) const;
  // With no norm, it only guesses the working weights.
  void update(int bucket, const AdamWSettings& settings, std::int64_t step,
              const Tensor& squared_norm, Ops& ops) const;
  std::span<const Message> weight_messages(int bucket) const { return buckets_[bucket].weights; }

  std::int64_t bytes() const { return staging_.bytes(); }

 private:
  struct Exchanges {
    std::vector<Message> gradients;
    std::vector<Message> weights;
    std::vector<Add> sums;
    std::int64_t first_block = 0;
  };

  Exchanges prepare(const Sharing& sharing, const ParameterStore::State& bucket, int rank) const;

  const Model& model_;
  const ParameterStore& store_;
  Slab staging_;  // serves every bucket, since one stream runs their exchanges in turn
  std::vector<Exchanges> buckets_;
};

}  // namespace stagecraft
