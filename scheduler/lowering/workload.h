#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "scheduler/costs.h"
#include "scheduler/lowering/segment.h"
#include "scheduler/simulation/machine.h"

namespace stagecraft {

// A model as lowering sees it: what one rank holds and does for one microbatch.
struct Workload {
  struct Tensor {
    std::int64_t bytes = 0;
    Role role = Role::own;
    bool recomputed = false;  // dropped after F, and written again just before B
  };

  struct Layer {
    std::vector<Tensor> tensors;
    std::vector<Segment> segments;       // each pass runs its own in this order
    std::vector<int> buckets;            // indices into the workload's
    std::array<double, 3> seconds = {};  // of the kernels of F, B and W
    double recompute_seconds = 0;

    SegmentSet segments_of(Pass pass) const { return stagecraft::segments_of(segments, pass); }
    // The segments of F that must run again to give B and W their recomputed tensors.
    SegmentSet recomputed_segments() const;
    // By tensor: whether these segments read it without having written it.
    std::vector<bool> needed_by(SegmentSet set) const;
    std::vector<int> tensors_with(Role role) const;
  };

  struct Bucket {
    std::int64_t size = 0;  // in elements, on one rank
    bool is_cut = false;    // each rank along the tensor axis holds a different slice
    bool trains = true;
  };

  std::vector<Layer> layers;
  std::int64_t residual_bytes = 0;  // the size of a usual hop; no smaller tensor is offloaded
  double hop_seconds = 0;           // for a hop of that size
  Network network;                  // for the estimated times of collectives

  std::vector<Bucket> buckets;
  std::int64_t weight_element_bytes = 4;
  std::int64_t norm_tile = 1;       // the elements whose squared gradients are summed together
  std::int64_t smallest_shard = 1;  // in norm tiles; a shard is a multiple of it
  int moments = 2;                  // the optimizer's fp32 tensors, beside the master weights

  std::int64_t tiles_in(const Bucket& bucket) const {
    return (bucket.size + norm_tile - 1) / norm_tile;
  }
  // Over all buckets, and all slices of those that are cut.
  std::int64_t norm_tiles(const Mesh& mesh) const;
};

// The evaluator's view of the stages, in seconds and bytes. Stage s holds layers split[s] up to
// split[s + 1].
Costs stage_costs(const Workload& workload, const std::vector<int>& split);

}  // namespace stagecraft
