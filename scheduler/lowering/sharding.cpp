#include "scheduler/lowering/sharding.h"

#include <algorithm>

namespace stagecraft {
namespace {

// Divides `size` elements among the holders' ranks as evenly as whole units allow.
void add_shards(Sharding& sharding, std::int64_t size, std::int64_t unit) {
  std::set<int> ranks;
  for (const Sharding::Holder& holder : sharding.holders) ranks.insert(holder.rank);
  const std::int64_t units = (size + unit - 1) / unit;
  const auto edge = [&](std::int64_t shard) {
    return std::min(size, units * shard / std::ssize(ranks) * unit);
  };
  for (const int rank : ranks) {
    const std::int64_t shard = std::ssize(sharding.shards);
    sharding.shards.push_back({rank, edge(shard), edge(shard + 1) - edge(shard)});
  }
}

}  // namespace

const Sharding::Shard* Sharding::shard_of(int rank) const {
  const auto found = std::ranges::lower_bound(shards, rank, {}, &Shard::rank);
  return found == shards.end() || found->rank != rank ? nullptr : &*found;
}

// Holders go by pipeline and then by layer, an order that no split or one-way schedule changes.
std::vector<std::vector<Sharding>> shard_buckets(const Workload& workload, const Mesh& mesh,
                                                 const std::vector<std::set<int>>& ranks_of) {
  std::vector<std::vector<Sharding>> shardings;
  shardings.reserve(workload.buckets.size());
  for (const Workload::Bucket& bucket : workload.buckets)
    shardings.emplace_back(bucket.is_cut ? mesh.tensor : 1);
  for (const int first : mesh.ranks_at(Axis::pipeline, 0)) {
    for (int layer = 0; layer < std::ssize(workload.layers); ++layer) {
      for (const int bucket : workload.layers[layer].buckets) {
        const int slice = workload.buckets[bucket].is_cut ? mesh.index(first, Axis::tensor) : 0;
        for (const int place : ranks_of[layer])
          shardings[bucket][slice].holders.push_back(
              {mesh.peer(first, Axis::pipeline, place), layer});
      }
    }
  }

  std::int64_t tiles = 0;
  for (std::size_t bucket = 0; bucket < shardings.size(); ++bucket) {
    for (Sharding& sharding : shardings[bucket]) {
      add_shards(sharding, workload.buckets[bucket].size,
                 workload.smallest_shard * workload.norm_tile);
      sharding.first_tile = tiles;
      tiles += workload.tiles_in(workload.buckets[bucket]);
    }
  }
  return shardings;
}

}  // namespace stagecraft
