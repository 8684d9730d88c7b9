#pragma once

#include <cstdint>
#include <set>
#include <vector>

#include "scheduler/lowering/workload.h"

namespace stagecraft {

// Which ranks hold one bucket of parameters, or one slice of a cut bucket. Tied, mirrored and
// replicated weights are all just buckets with several holders. Ranks count over the whole mesh.
struct Sharding {
  // A layer on a rank. Each has its own gradient, and those on one rank use one copy of the
  // weights.
  struct Holder {
    int rank;
    int layer;
  };
  // The elements whose gradients a rank sums, and whose optimizer state it keeps. It may be empty.
  struct Shard {
    int rank;
    std::int64_t first;
    std::int64_t count;
  };

  std::vector<Holder> holders;  // in the order in which their gradients are summed
  std::vector<Shard> shards;    // one for each rank that has a holder, by rank
  std::int64_t first_tile = 0;  // the place of its first norm tile among all the model's

  const Shard* shard_of(int rank) const;  // null if the rank has no holder
};

// By bucket and slice. `ranks_of` has, for each layer, the places along the pipeline that run it.
std::vector<std::vector<Sharding>> shard_buckets(const Workload& workload, const Mesh& mesh,
                                                 const std::vector<std::set<int>>& ranks_of);

}  // namespace stagecraft
