#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "scheduler/lowering/mesh.h"
#include "scheduler/lowering/offload/request.h"
#include "scheduler/lowering/workload.h"
#include "scheduler/table.h"

namespace stagecraft {

enum class Action : std::uint8_t {
  begin,  // upload the batch and, unless a `clear` follows, do that too
  clear,  // zero what the step accumulates

  // One pass of one layer over one microbatch.
  forward,
  recompute,
  backward_input,
  backward_weight,
  evaluate,

  send,
  receive,

  // Copy a layer's idle tensors, or a bucket's optimizer state, to a tier and back.
  store,
  load,

  reduce,      // sum a bucket's gradients onto its shards, and take their squares
  sum_totals,  // sum the losses and those squares over all ranks
  publish,     // take the gradient norm, and copy it and the losses to the host
  guess,       // write the working weights that `update` would, if nothing is clipped
  update,      // the optimizer, on this rank's shard of a bucket
  share,       // exchange a bucket's updated shards

  finish,  // follows all before it on the rank
};

enum class OptimizerSync : std::uint8_t { barrier, post_validate };

// Post-validation cuts the global order into these parts, so that the next step's prefix can be
// issued before this one's verdict is known. Under a barrier, all of a step is its body.
enum class Phase : std::uint8_t {
  prefix,   // the forwards that need no backward before them
  body,     // the other ops, the reductions, and the guess at the next weights
  verdict,  // the gradient norm
  commit,   // the update
};

// Streams are numbered alike on all ranks. Link i, which is one direction between two ranks, has
// stream kFirstLinkStream + i at both its ends.
inline constexpr int kComputeStream = 0;
inline constexpr int kReductionStream = 1;
inline constexpr int kHostStream = 2;
inline constexpr int kDiskStream = 3;  // runs on the host, whose scheduler thread does its waiting
inline constexpr int kFirstLinkStream = 4;
constexpr int stream_of(Tier tier) { return tier == Tier::host ? kHostStream : kDiskStream; }

// A layer's step has these operands, and then one for each of the layer's tensors. A send or a
// receive has just its buffer, and a store or a load one for each extent.
enum Operand : std::uint8_t { kX, kY, kDX, kDY, kFirstTensor };
inline constexpr std::int64_t kAbsent = -1;

// A stretch of a tier's memory.
struct Extent {
  std::int64_t place;
  std::int64_t bytes;
};

struct Instruction {
  Action action;
  int stream = kComputeStream;
  Phase phase = Phase::body;
  int position = 0;  // in the global order; the instructions that make one exchange share it

  // Layer steps, transfers and copies: the op that this is part of, or whose result it moves.
  Op op = {};
  int column = -1;  // layer steps: that op's place in the rank's row
  int layer = -1;
  int peer = -1;    // transfers: a rank of the same pipeline
  int bucket = -1;  // the optimizer's actions, and copies of its state

  std::vector<std::int64_t> operands;  // byte offsets into the rank's arena, or kAbsent
  std::vector<Extent> extents;
  std::vector<int> waits;       // earlier instructions of this program, on other streams
  bool awaited = false;         // whether any instruction waits for this one
  std::int64_t live_bytes = 0;  // how much of the arena is in use while it runs
  double start = 0;             // estimates, which shape the order and what is offloaded
  double end = 0;

  std::int64_t copied_bytes() const;
};

// Optimizer state that spends most of the step in a tier, while activations use its memory.
struct OffloadedState {
  int bucket;
  std::int64_t offset;  // into the arena, past whose end it may reach
  std::int64_t bytes;
};

// What one rank enqueues in a step, in order.
struct Program {
  std::vector<Instruction> instructions;
  std::int64_t arena_bytes = 0;
  std::vector<OffloadedState> offloaded_states;                 // by offset
  std::array<std::int64_t, kTierNames.size()> tier_bytes = {};  // the room that it needs in each

  const OffloadedState* offloaded_state_of(int bucket) const;  // null if the bucket's state stays
  std::int64_t stored_bytes(Tier tier) const;                  // in a step
};

struct Link {
  int from;
  int to;
  auto operator<=>(const Link&) const = default;
};

// Who holds a parameter bucket. Tied, mirrored and replicated weights are all just buckets with
// several holders. Ranks here count over all replicas: replica d's rank p is d * P + p.
struct Sharing {
  // Each has a gradient of its own. Holders on one rank use one copy of the weights.
  struct Holder {
    int rank;
    int layer;
  };
  // The elements whose gradients a rank sums, and whose optimizer state it keeps. May be empty.
  struct Shard {
    int rank;
    std::int64_t first;
    std::int64_t count;
  };

  std::vector<Holder> holders;   // in the order in which their gradients are summed
  std::vector<Shard> shards;     // one for each rank that has a holder
  std::int64_t first_block = 0;  // of the bucket's, among all the model's

  const Shard* shard_of(int rank) const;  // null if the rank holds none of the bucket
  int holders_on(int rank) const;
};

enum class Purpose : std::uint8_t { train, evaluate };

// A step, ready to execute or simulate. Every replica runs the same programs.
struct Plan {
  Purpose purpose = Purpose::train;
  OptimizerSync sync = OptimizerSync::barrier;
  Mesh mesh;
  int microbatches = 0;
  std::vector<Program> programs;  // by rank within a pipeline
  std::vector<Link> links;        // the same for either purpose, as is `sharing`
  std::vector<Sharing> sharing;   // by bucket
  std::int64_t norm_tiles = 0;    // over all buckets
  std::vector<TierChannel> channels;

  const Program& program_of(int rank) const { return programs[mesh.index(rank, Axis::pipeline)]; }
  // Equal on two ranks only if they will pair their messages alike.
  std::uint64_t order_hash() const;
};

// For training.
struct StepOptions {
  OptimizerSync sync = OptimizerSync::barrier;
  OffloadRequest offload;
  const Plan* sharing_arena = nullptr;  // one that runs between steps, in the same memory
};

// Pure, and the same on every rank. The table must be valid; stage s holds layers split[s] up to
// split[s + 1]. Throws std::invalid_argument if the programs would be too long to hold.
Plan lower(const Table& table, const std::vector<int>& split, const Workload& workload,
           const Mesh& mesh, Purpose purpose, const StepOptions& options = {});

// A rank's device memory, in bytes.
struct RankMemory {
  std::int64_t weights = 0;
  std::int64_t gradients = 0;
  std::int64_t optimizer = 0;  // moments and master weights
  std::int64_t staging = 0;    // for the gradients that other ranks send to be summed
  std::int64_t activations = 0;
  std::int64_t overhang = 0;  // of the state that lodges in the arena, which `optimizer` leaves out

  std::int64_t total() const {
    return weights + gradients + optimizer + staging + activations + overhang;
  }
};

// Whether the optimizer keeps fp32 weights beside those that the layers use.
bool has_master_weights(const Plan& plan, std::int64_t weight_element_bytes);
std::int64_t state_bytes(const Plan& plan, const Workload& workload, const Sharing::Shard& shard);
RankMemory memory_of(const Plan& plan, const Workload& workload, int rank);

}  // namespace stagecraft
