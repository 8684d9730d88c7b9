#pragma once

#include <cstdint>
#include <vector>

#include "scheduler/lowering/plan.h"

namespace stagecraft {

// One rank's part in an `exchange` instruction. The executor posts these messages, the simulator
// times them, and the communicators are connected for them.
struct Exchange {
  // `weights` and `gradient` are those of the instruction's bucket. `staging` is a buffer that
  // serves every bucket, since one stream runs their exchanges in turn.
  enum class Space : std::uint8_t { arena, weights, gradient, staging };
  struct Address {
    Space space = Space::arena;
    std::int64_t offset = 0;  // in bytes
    int layer = -1;           // the holder whose gradient this is

    bool operator==(const Address&) const = default;
  };
  struct Message {
    bool sends;
    int peer;  // a rank of the mesh
    Address address;
    std::int64_t bytes;
  };

  // The n-th send to a peer meets that peer's n-th receive from this rank.
  std::vector<Message> messages;

  // Once the messages have arrived, the terms are added from left to right into the result. One
  // term is just copied. If the result is one of the terms, the first term may be overwritten too.
  std::vector<Address> terms;
  Address result;
  std::int64_t term_bytes = 0;
};

// A program serves many ranks, so the lists are made for one rank when they are needed.
Exchange exchange_of(const Plan& plan, int rank, const Instruction& instruction);

}  // namespace stagecraft
