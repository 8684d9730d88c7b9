#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "scheduler/costs.h"
#include "scheduler/simulation/machine.h"

namespace stagecraft {

enum class Pass : std::uint8_t { F, B, W };

// A model as lowering sees it: sizes, lifetimes and times, for one microbatch.
struct Workload {
  struct Tensor {
    std::int64_t bytes;
    Pass first;           // writes it
    Pass last;            // reads it for the last time
    bool remade = false;  // dropped after F, and recomputed just before B
  };

  struct Layer {
    std::vector<Tensor> tensors;
    std::vector<int> buckets;            // of parameters
    std::array<double, 3> seconds = {};  // by pass
    double recompute_seconds = 0;

    bool recomputes() const;
  };

  std::vector<Layer> layers;
  std::int64_t residual_bytes = 0;  // what passes between layers, in either direction
  double hop_seconds = 0;           // to move that between ranks
  Network network;                  // by which reductions are paced

  std::vector<std::int64_t> bucket_sizes;  // in elements
  std::int64_t weight_element_bytes = 4;
  std::int64_t block_size = 1;  // buckets are sharded in whole blocks of this many elements

  // A norm tile is a run of `block_size` gradient elements whose squares are summed together.
  std::int64_t norm_tiles_in(std::int64_t size) const {
    return (size + block_size - 1) / block_size;
  }
  std::int64_t norm_tiles() const {
    std::int64_t tiles = 0;
    for (const std::int64_t size : bucket_sizes) tiles += norm_tiles_in(size);
    return tiles;
  }
};

// The evaluator's view of the stages, in seconds and bytes. Stage s holds layers split[s] up to
// split[s + 1].
Costs stage_costs(const Workload& workload, const std::vector<int>& split);

}  // namespace stagecraft
