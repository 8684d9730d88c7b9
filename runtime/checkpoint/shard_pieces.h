#pragma once

#include <algorithm>
#include <vector>

#include "runtime/checkpoint/manifest.h"
#include "runtime/execution/parameter_store.h"

namespace stagecraft {

// Where a parameter and a rank's shard of its bucket overlap.
struct ShardPiece {
  const Parameter& parameter;
  int bucket;
  std::int64_t first;  // among the parameter's elements
  std::int64_t count;
  std::int64_t offset;  // among the shard's

  // The weights and the two moments, as kStateSuffixes has them.
  std::array<Tensor, 3> in(const ParameterStore& store) const {
    const ParameterStore::State& held = store.bucket(bucket);
    return {held.master.element_range(offset, count),
            held.first_moment.element_range(offset, count),
            held.second_moment.element_range(offset, count)};
  }
};

// Over all ranks, these cover each parameter once.
inline std::vector<ShardPiece> shard_pieces(const Model& model, const Plan& plan, int rank) {
  std::vector<ShardPiece> pieces;
  for (int bucket = 0; bucket < std::ssize(plan.sharing); ++bucket) {
    const Sharing::Shard* shard = plan.sharing[bucket].shard_of(rank);
    if (shard == nullptr) continue;
    for (const Parameter& parameter : model.buckets()[bucket].parameters()) {
      const std::int64_t begin = std::max(parameter.offset, shard->first);
      const std::int64_t end =
          std::min(parameter.offset + parameter.size(), shard->first + shard->count);
      if (begin < end)
        pieces.push_back(
            {parameter, bucket, begin - parameter.offset, end - begin, begin - shard->first});
    }
  }
  return pieces;
}

}  // namespace stagecraft
