#pragma once

#include <functional>
#include <vector>

#include "comm/transport.h"
#include "scheduler/lowering/exchange.h"

namespace stagecraft {

// An exchange whose addresses are this rank's device memory, ready to be enqueued in every step.
class BoundExchange {
 public:
  using Resolve = std::function<std::byte*(const Exchange::Address&)>;

  BoundExchange() = default;
  BoundExchange(const Exchange& exchange, const Resolve& resolve);

  // `ops` run on `stream`, whose number is `route`. They may be null where nothing is summed, and
  // so may `transport` where there are no messages.
  void enqueue(Transport* transport, int route, Stream& stream, Ops* ops) const;

 private:
  std::vector<Message> messages_;
  std::vector<Tensor> terms_;
  Tensor result_;
  std::int64_t term_bytes_ = 0;
};

}  // namespace stagecraft
