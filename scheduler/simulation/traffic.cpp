#include "scheduler/simulation/traffic.h"

#include <algorithm>

namespace stagecraft::simulation {

Traffic::Traffic(const Network& network, int ranks) : network_(network) {
  const auto both_ways = [](double bandwidth) {
    return std::array{Port{bandwidth}, Port{bandwidth}};
  };
  local_ports_.assign(ranks, both_ways(network.within_node.bandwidth));
  remote_ports_.assign(ranks, both_ways(network.between_nodes.bandwidth));
  node_ports_.assign(network.node_of(ranks - 1) + 1, both_ways(network.node_bandwidth));
}

void Traffic::send(const Delivery& delivery, double now) {
  flights_.push_back({delivery, now + network_.between(delivery.from, delivery.to).latency});
  next_change_ = std::min(next_change_, flights_.back().flows_from);
}

std::vector<Delivery> Traffic::advance() {
  const double now = next_change_;
  std::vector<Delivery> arrived;
  std::erase_if(flights_, [&](const Flight& flight) {
    if (flight.arrives > now) return false;
    for (Port* port : ports_of(flight.delivery)) --port->flows;
    arrived.push_back(flight.delivery);
    return true;
  });
  for (const Flight& flight : flights_) {
    if (flight.rate > 0 || flight.flows_from > now) continue;
    for (Port* port : ports_of(flight.delivery)) ++port->flows;
  }
  share_ports(now);
  return arrived;
}

void Traffic::share_ports(double now) {
  next_change_ = kUnlimited;
  for (Flight& flight : flights_) {
    if (flight.flows_from > now) {
      next_change_ = std::min(next_change_, flight.flows_from);
      continue;
    }
    double rate = network_.between(flight.delivery.from, flight.delivery.to).message_bandwidth;
    for (const Port* port : ports_of(flight.delivery)) {
      rate = std::min(rate, port->bandwidth / port->flows);
    }
    if (rate != flight.rate) {
      const double bytes_left =
          flight.rate > 0 ? (flight.arrives - now) * flight.rate : flight.delivery.bytes;
      flight.rate = rate;
      flight.arrives = now + bytes_left / rate;
    }
    next_change_ = std::min(next_change_, flight.arrives);
  }
}

std::array<Traffic::Port*, 4> Traffic::ports_of(const Delivery& delivery) {
  const int from_node = network_.node_of(delivery.from);
  const int to_node = network_.node_of(delivery.to);
  if (from_node == to_node) {
    return {&local_ports_[delivery.from][0], &local_ports_[delivery.to][1], &no_port_, &no_port_};
  }
  return {&remote_ports_[delivery.from][0], &remote_ports_[delivery.to][1],
          &node_ports_[from_node][0], &node_ports_[to_node][1]};
}

}  // namespace stagecraft::simulation
