#include "scheduler/lowering/plan.h"

#include <algorithm>

namespace stagecraft {
namespace {

constexpr std::int64_t kFloat = 4;

}  // namespace

std::int64_t Instruction::copied_bytes() const {
  std::int64_t bytes = 0;
  for (const Extent& extent : extents) bytes += extent.bytes;
  return bytes;
}

const OffloadedState* Program::offloaded_state_of(int bucket) const {
  const auto found = std::ranges::find(offloaded_states, bucket, &OffloadedState::bucket);
  return found == offloaded_states.end() ? nullptr : &*found;
}

std::int64_t Program::stored_bytes(Tier tier) const {
  std::int64_t bytes = 0;
  for (const Instruction& step : instructions) {
    if (step.action == Action::store && step.stream == stream_of(tier))
      bytes += step.copied_bytes();
  }
  return bytes;
}

const Sharing::Shard* Sharing::shard_of(int rank) const {
  const auto found = std::ranges::find(shards, rank, &Shard::rank);
  return found == shards.end() ? nullptr : &*found;
}

int Sharing::holders_on(int rank) const {
  return static_cast<int>(std::ranges::count(holders, rank, &Holder::rank));
}

std::uint64_t Plan::order_hash() const {
  std::uint64_t hash = mesh.data;
  for (const Program& program : programs) {
    for (const Instruction& step : program.instructions) {
      for (const int field : {static_cast<int>(step.action), step.position, step.layer,
                              step.op.microbatch, step.peer, step.bucket}) {
        hash = (hash ^ static_cast<std::uint32_t>(field)) * 0x100000001b3U;  // FNV's prime
      }
    }
  }
  return hash;
}

bool has_master_weights(const Plan& plan, std::int64_t weight_element_bytes) {
  return weight_element_bytes < kFloat || plan.sync == OptimizerSync::post_validate;
}

std::int64_t state_bytes(const Plan& plan, const Workload& workload, const Sharing::Shard& shard) {
  return shard.count * kFloat * (has_master_weights(plan, workload.weight_element_bytes) ? 3 : 2);
}

RankMemory memory_of(const Plan& plan, const Workload& workload, int rank) {
  const Program& program = plan.program_of(rank);
  RankMemory memory{.activations = program.arena_bytes};
  if (!program.offloaded_states.empty()) {
    const OffloadedState& top = program.offloaded_states.back();
    memory.overhang = std::max<std::int64_t>(top.offset + top.bytes - program.arena_bytes, 0);
  }
  for (std::size_t bucket = 0; bucket < plan.sharing.size(); ++bucket) {
    const Sharing& sharing = plan.sharing[bucket];
    const Sharing::Shard* shard = sharing.shard_of(rank);
    if (shard == nullptr) continue;
    const std::int64_t size = workload.bucket_sizes[bucket];
    const int local = sharing.holders_on(rank);
    const std::int64_t remote = std::ssize(sharing.holders) - local;
    memory.weights += size * workload.weight_element_bytes;
    if (plan.purpose == Purpose::evaluate) continue;
    memory.gradients += size * kFloat * local;
    if (program.offloaded_state_of(bucket) == nullptr)
      memory.optimizer += state_bytes(plan, workload, *shard);
    memory.staging = std::max(memory.staging, shard->count * kFloat * remote);
  }
  return memory;
}

}  // namespace stagecraft
