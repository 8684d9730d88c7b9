#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "scheduler/lowering/offload/request.h"
#include "scheduler/lowering/sharding.h"
#include "scheduler/lowering/workload.h"
#include "scheduler/table.h"

namespace stagecraft {

enum class Action : std::uint8_t {
  begin,  // upload the batch, and do the work of `clear` unless one follows
  clear,  // zero the gradients and the totals

  // Run some segments of one layer over one microbatch.
  forward,
  recompute,
  backward_input,
  backward_weight,
  evaluate,

  // Trade messages with other ranks, and perhaps sum them; see exchange.h. This is a hop, a layer's
  // collective, or the reduce-scatter of a bucket's gradients or the all-gather of its weights.
  exchange,

  // Copy a layer's idle tensors, or a bucket's optimizer state, to a tier and back.
  store,
  load,

  sum_totals,          // sum the losses and the squared gradients over all ranks
  take_norm,           // take the gradient norm, and copy it and the losses to the host
  speculative_update,  // write the working weights that `update` will, if nothing is clipped
  update,              // run the optimizer on this rank's shard of a bucket

  finish,  // wait for all of the rank's earlier instructions
};

enum class OptimizerSync : std::uint8_t { barrier, post_validate };

// Post-validation cuts the global order into these parts, so that the next step's prefix can be
// issued before this step's gradient norm is known. Under a barrier, all of a step is its body.
enum class Phase : std::uint8_t {
  prefix,      // the forwards that need no backward before them
  body,        // the other ops, the reductions, and the speculative update
  norm_check,  // the gradient norm
  commit,      // the real update
};

// Streams are numbered alike on all ranks. Each one that communicates has its own communicator.
inline constexpr int kComputeStream = 0;
inline constexpr int kReductionStream = 1;
inline constexpr int kHostStream = 2;
inline constexpr int kDiskStream = 3;  // runs on the host, whose scheduler thread does its waiting
inline constexpr int kFirstAxisStream = 4;  // for the layers' collectives, by axis
inline constexpr int kFirstLinkStream = 8;  // by link, and the same at both its ends
constexpr int stream_of(Tier tier) { return tier == Tier::host ? kHostStream : kDiskStream; }
constexpr int stream_of(Axis axis) { return kFirstAxisStream + static_cast<int>(axis); }

inline constexpr std::int64_t kAbsent = -1;
inline constexpr std::int64_t kFp32Bytes = 4;

// A run of bytes in a tier.
struct Extent {
  std::int64_t place;
  std::int64_t bytes;
};

struct Instruction {
  Action action;
  Collective collective = Collective::none;  // set if and only if the action is `exchange`
  Axis axis = Axis::pipeline;                // of a hop or a layer's collective
  int stream = kComputeStream;
  Phase phase = Phase::body;
  int position = 0;  // in the global order; all ranks in one exchange have the same

  Op op = {};       // the table's op that this is part of, or whose tensors it moves
  int column = -1;  // that op's place in the rank's row, if this computes a part of it
  int layer = -1;
  SegmentSet segments = 0;  // the layer's segments that this runs
  double share = 1;         // their part of the pass's time
  int peer = -1;            // a hop's other end, as an index along the pipeline
  int bucket = -1;

  // Byte offsets into the arena, which holds all of the rank's activations. Compute has one for
  // each of the layer's tensors, or kAbsent. A hop has one for each message, and a copy for each
  // extent. A layer's collective has its input, its output and, if it sums, room for the peers'
  // terms.
  std::vector<std::int64_t> operands;
  std::vector<std::int64_t> sizes;  // an exchange's operands, in bytes
  std::vector<Extent> extents;
  std::vector<int> waits;       // earlier instructions of this program, on other streams
  bool awaited = false;         // whether any instruction waits for this one
  std::int64_t live_bytes = 0;  // how much of the arena is in use while it runs
  double start = 0;             // estimated times, which shape the order and what is offloaded
  double end = 0;

  bool reduces_gradients() const { return collective == Collective::reduce_scatter && bucket >= 0; }
  std::int64_t copied_bytes() const;
};

// Optimizer state that spends most of the step in a tier, while activations use its memory.
struct OffloadedState {
  int bucket;
  std::int64_t offset;  // into the arena; the state may extend past the arena's end
  std::int64_t bytes;
};

// What one rank enqueues in a step, in order.
struct Program {
  std::vector<Instruction> instructions;
  std::int64_t arena_bytes = 0;
  std::vector<OffloadedState> offloaded_states;                 // by offset
  std::array<std::int64_t, kTierNames.size()> tier_bytes = {};  // the room that it needs in each

  const OffloadedState* offloaded_state_of(int bucket) const;  // null if the state stays
  std::int64_t stored_bytes(Tier tier) const;                  // in a step
};

// One direction between two ranks of a pipeline.
struct Link {
  int from;
  int to;
  auto operator<=>(const Link&) const = default;
};

enum class Purpose : std::uint8_t { train, evaluate };

// A step, ready to execute or simulate. Ranks with the same place in their pipelines run the same
// program.
struct Plan {
  Purpose purpose = Purpose::train;
  OptimizerSync sync = OptimizerSync::barrier;
  Mesh mesh;
  int microbatches = 0;
  std::vector<Program> programs;  // by index along the pipeline
  std::vector<Link> links;        // the same for either purpose, as are the shardings
  // By bucket, and then by slice if the bucket is cut.
  std::vector<std::vector<Sharding>> shardings;
  std::int64_t norm_tiles = 0;
  std::int64_t weight_element_bytes = 4;
  std::vector<TierChannel> channels;

  const Program& program_of(int rank) const { return programs[mesh.index(rank, Axis::pipeline)]; }
  int buckets() const { return static_cast<int>(shardings.size()); }
  // The bucket's slice that belongs to the rank's place along the tensor axis.
  int slice_of(int bucket, int rank) const {
    return shardings[bucket].size() > 1 ? mesh.index(rank, Axis::tensor) : 0;
  }
  const Sharding& sharding_of(int bucket, int rank) const {
    return shardings[bucket][slice_of(bucket, rank)];
  }
  // Whether the optimizer keeps fp32 weights beside the working ones that the layers use.
  bool has_master_weights() const {
    return weight_element_bytes < 4 || sync == OptimizerSync::post_validate;
  }
  // Equal on two ranks only if they will pair their messages alike.
  std::uint64_t order_hash() const;
};

// These apply only to a training step.
struct StepOptions {
  OptimizerSync sync = OptimizerSync::barrier;
  OffloadRequest offload;
  const Plan* sharing_arena = nullptr;  // a plan that runs between steps, in the same memory
};

// Pure, and the same on every rank. The table must be valid, with a row for each rank of the mesh's
// pipeline. Stage s holds layers split[s] up to split[s + 1]. Throws std::invalid_argument if the
// programs would be too long to hold.
Plan lower(const Table& table, const std::vector<int>& split, const Workload& workload,
           const Mesh& mesh, Purpose purpose, const StepOptions& options = {});

// The time of an instruction that runs a layer's kernels. Zero for any other.
double kernel_seconds(const Workload& workload, const Instruction& instruction);

// A rank's device memory, in bytes.
struct RankMemory {
  std::int64_t weights = 0;
  std::int64_t gradients = 0;
  std::int64_t optimizer = 0;  // the moments and master weights that are not offloaded
  std::int64_t staging = 0;    // for the gradients that other ranks send to be summed
  std::int64_t activations = 0;
  // Offloaded optimizer state shares the arena. This is the part that extends past the arena's end.
  std::int64_t overhang = 0;

  std::int64_t total() const {
    return weights + gradients + optimizer + staging + activations + overhang;
  }
};

std::int64_t state_bytes(const Plan& plan, const Workload& workload, const Sharding::Shard& shard);
RankMemory memory_of(const Plan& plan, const Workload& workload, int rank);

}  // namespace stagecraft
