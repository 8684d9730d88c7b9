#pragma once

#include <array>
#include <vector>

#include "scheduler/simulation/machine.h"

namespace stagecraft::simulation {

struct Delivery {
  int from;
  int to;
  int stream;  // that it holds at both ends
  double bytes;
};

// The messages in flight. Each waits out its latency and then flows. A port divides its bandwidth
// equally among the flows through it, and a flow moves at the least of its shares, or at the most
// that one message can.
class Traffic {
 public:
  Traffic(const Network& network, int ranks);

  void send(const Delivery& delivery, double now);
  // When a message next starts to flow or arrives; kUnlimited if none is in flight.
  double next_change() const { return next_change_; }
  // Moves on to that time, and returns the messages that arrive then.
  std::vector<Delivery> advance();

 private:
  struct Port {
    double bandwidth;
    int flows = 0;
  };
  struct Flight {
    Delivery delivery;
    double flows_from;
    double rate = 0;  // until it flows
    double arrives = kUnlimited;
  };

  // Out of the sender, into the receiver, and the same for their nodes.
  std::array<Port*, 4> ports_of(const Delivery& delivery);
  void share_ports(double now);

  const Network& network_;
  // Pairs of an outgoing and an incoming port, by rank or by node.
  std::vector<std::array<Port, 2>> local_ports_;
  std::vector<std::array<Port, 2>> remote_ports_;
  std::vector<std::array<Port, 2>> node_ports_;
  Port no_port_{kUnlimited};
  std::vector<Flight> flights_;
  double next_change_ = kUnlimited;
};

}  // namespace stagecraft::simulation
