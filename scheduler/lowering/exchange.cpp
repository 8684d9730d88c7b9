#include "scheduler/lowering/exchange.h"

#include <algorithm>

namespace stagecraft {
namespace {

using Address = Exchange::Address;
using Space = Exchange::Space;

constexpr bool kSend = true;
constexpr bool kReceive = false;

// A rank whose shard is empty has nothing to trade.
void add(Exchange& exchange, bool sends, int peer, const Address& address, std::int64_t bytes) {
  if (bytes > 0) exchange.messages.push_back({sends, peer, address, bytes});
}

Exchange hop(const Mesh& mesh, int rank, const Instruction& instruction) {
  Exchange exchange;
  for (std::size_t index = 0; index < instruction.operands.size(); ++index) {
    exchange.messages.push_back({instruction.collective == Collective::send,
                                 mesh.peer(rank, Axis::pipeline, instruction.peer),
                                 {Space::arena, instruction.operands[index]},
                                 instruction.sizes[index]});
  }
  return exchange;
}

// Every rank of the group sends one part to every other. The three collectives differ only in which
// part that is, and in where it lands.
Exchange layer_collective(const Mesh& mesh, int rank, const Instruction& instruction) {
  const bool gathers = instruction.collective == Collective::all_gather;
  const bool sums = instruction.collective == Collective::reduce_scatter;
  const int own = mesh.index(rank, instruction.axis);
  const int members = mesh.size(instruction.axis);
  const std::int64_t bytes = instruction.sizes[0] / (gathers ? 1 : members);
  const auto part = [&](int operand, int index) {
    return Address{Space::arena, instruction.operands[operand] + index * bytes};
  };

  Exchange exchange{.result = part(1, sums ? 0 : own), .term_bytes = bytes};
  for (int member = 0; member < members; ++member) {
    const Address outgoing = part(0, gathers ? 0 : member);
    if (member == own) {
      exchange.terms.push_back(outgoing);
      continue;
    }
    const Address incoming = sums ? part(2, member - (member > own ? 1 : 0)) : part(1, member);
    const int peer = mesh.peer(rank, instruction.axis, member);
    add(exchange, kSend, peer, outgoing, bytes);
    add(exchange, kReceive, peer, incoming, bytes);
    if (sums) exchange.terms.push_back(incoming);
  }
  return exchange;
}

// The rank sums its shard of every holder's gradient, into the gradient of its own first holder.
Exchange reduce_scatter_gradients(const Sharding& sharding, int rank) {
  const Sharding::Shard& own = *sharding.shard_of(rank);
  Exchange exchange{.term_bytes = own.count * kFp32Bytes};
  Address staged{Space::staging};
  for (const Sharding::Holder& holder : sharding.holders) {
    if (holder.rank != rank) {
      exchange.terms.push_back(staged);
      add(exchange, kReceive, holder.rank, staged, exchange.term_bytes);
      staged.offset += exchange.term_bytes;
      continue;
    }
    exchange.terms.push_back({Space::gradient, own.first * kFp32Bytes, holder.layer});
    for (const auto& [peer, first, count] : sharding.shards) {
      if (peer != rank)
        add(exchange, kSend, peer, {Space::gradient, first * kFp32Bytes, holder.layer},
            count * kFp32Bytes);
    }
  }
  exchange.result = *std::ranges::find(exchange.terms, Space::gradient, &Address::space);
  return exchange;
}

Exchange all_gather_weights(const Sharding& sharding, int rank, std::int64_t element_bytes) {
  Exchange exchange;
  const auto add_shard = [&](bool sends, int peer, const Sharding::Shard& shard) {
    add(exchange, sends, peer, {Space::weights, shard.first * element_bytes},
        shard.count * element_bytes);
  };
  const Sharding::Shard& own = *sharding.shard_of(rank);
  for (const Sharding::Shard& other : sharding.shards) {
    if (other.rank == rank) continue;
    add_shard(kSend, other.rank, own);
    add_shard(kReceive, other.rank, other);
  }
  return exchange;
}

}  // namespace

Exchange exchange_of(const Plan& plan, int rank, const Instruction& instruction) {
  if (instruction.peer >= 0) return hop(plan.mesh, rank, instruction);
  if (instruction.bucket < 0) return layer_collective(plan.mesh, rank, instruction);
  const Sharding& sharding = plan.sharding_of(instruction.bucket, rank);
  return instruction.reduces_gradients()
             ? reduce_scatter_gradients(sharding, rank)
             : all_gather_weights(sharding, rank, plan.weight_element_bytes);
}

}  // namespace stagecraft
