#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "runtime/optimizer/parameter_store.h"
#include "runtime/optimizer/spec.h"

namespace stagecraft {

// The part of a parameter, or of one of its moments, that lies in a rank's shard of its bucket.
struct ShardPiece {
  const Parameter& parameter;
  int bucket;
  int moment;           // -1 for the weights
  Region region;        // of the whole tensor
  std::int64_t offset;  // among the shard's elements

  std::string tensor() const { return parameter.name + (moment < 0 ? "" : kAdamW.moments[moment]); }

  Tensor in(const ParameterStore& store) const {
    const ParameterStore::State& state = store.bucket(bucket);
    return (moment < 0 ? state.master : state.moments[moment]).element_range(offset, region.count);
  }
};

// Over all ranks, these cover each tensor once.
inline std::vector<ShardPiece> shard_pieces(const Model& model, const Plan& plan, int rank) {
  std::vector<ShardPiece> pieces;
  for (int bucket = 0; bucket < plan.buckets(); ++bucket) {
    const Sharding::Shard* shard = plan.sharding_of(bucket, rank).shard_of(rank);
    if (shard == nullptr) continue;
    for (const Parameter& parameter : model.buckets()[bucket].parameters()) {
      Region region = parameter.region_of(plan.slice_of(bucket, rank));
      const std::int64_t begin = std::max(parameter.offset, shard->first);
      const std::int64_t end =
          std::min(parameter.offset + region.count, shard->first + shard->count);
      if (begin >= end) continue;
      region.first += begin - parameter.offset;
      region.count = end - begin;
      for (int moment = -1; moment < std::ssize(kAdamW.moments); ++moment)
        pieces.push_back({parameter, bucket, moment, region, begin - shard->first});
    }
  }
  return pieces;
}

}  // namespace stagecraft
