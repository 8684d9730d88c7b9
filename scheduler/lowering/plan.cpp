#include "scheduler/lowering/plan.h"

#include <algorithm>

namespace stagecraft {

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

std::uint64_t Plan::order_hash() const {
  std::uint64_t hash = 0;
  const auto mix = [&hash](std::initializer_list<int> fields) {
    for (const int field : fields)
      hash = (hash ^ static_cast<std::uint32_t>(field)) * 0x100000001b3U;  // FNV's prime
  };
  mix({mesh.data, mesh.context, mesh.tensor});
  for (const Program& program : programs) {
    for (const Instruction& each : program.instructions) {
      mix({static_cast<int>(each.action), static_cast<int>(each.collective), each.position,
           each.layer, each.op.microbatch, each.peer, each.bucket});
    }
  }
  return hash;
}

double kernel_seconds(const Workload& workload, const Instruction& instruction) {
  if (instruction.column < 0) return 0;
  const Workload::Layer& layer = workload.layers[instruction.layer];
  switch (instruction.action) {
    case Action::recompute: return instruction.share * layer.recompute_seconds;
    case Action::backward_input: return instruction.share * layer.seconds[1];
    case Action::backward_weight: return instruction.share * layer.seconds[2];
    default: return instruction.share * layer.seconds[0];
  }
}

std::int64_t state_bytes(const Plan& plan, const Workload& workload, const Sharding::Shard& shard) {
  return shard.count * kFp32Bytes * (workload.moments + (plan.has_master_weights() ? 1 : 0));
}

RankMemory memory_of(const Plan& plan, const Workload& workload, int rank) {
  const Program& program = plan.program_of(rank);
  RankMemory memory{.activations = program.arena_bytes};
  if (!program.offloaded_states.empty()) {
    const OffloadedState& top = program.offloaded_states.back();
    memory.overhang = std::max<std::int64_t>(top.offset + top.bytes - program.arena_bytes, 0);
  }
  for (int bucket = 0; bucket < plan.buckets(); ++bucket) {
    const Sharding& sharding = plan.sharding_of(bucket, rank);
    const Sharding::Shard* shard = sharding.shard_of(rank);
    if (shard == nullptr) continue;
    const std::int64_t size = workload.buckets[bucket].size;
    const std::int64_t local = std::ranges::count(sharding.holders, rank, &Sharding::Holder::rank);
    const std::int64_t remote = std::ssize(sharding.holders) - local;
    memory.weights += size * plan.weight_element_bytes;
    if (plan.purpose == Purpose::evaluate) continue;
    memory.gradients += size * kFp32Bytes * local;
    if (program.offloaded_state_of(bucket) == nullptr)
      memory.optimizer += state_bytes(plan, workload, *shard);
    memory.staging = std::max(memory.staging, shard->count * kFp32Bytes * remote);
  }
  return memory;
}

}  // namespace stagecraft
