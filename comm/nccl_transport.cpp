// Transfers between GPUs. A communicator runs one launch at a time, so each route has its own.

#include <fmt/core.h>
#include <nccl.h>

#include <algorithm>
#include <cstdlib>
#include <exception>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "comm/gather.h"
#include "comm/nccl_errors.h"
#include "comm/transport.h"
#include "kernels/cuda/device.h"

namespace stagecraft {
namespace {

// Within a node, a communicator of two ranks gives a message half its blocks, unless each would
// then have over 16 MiB to move (enqueue.cc). Between nodes, NCCL_NCHANNELS_PER_NET_PEER decides.
constexpr int kLinkBlocks = 2 * kMessageBlocks;

constexpr std::int64_t kGreetingBytes = 16;

struct CommunicatorDestroyer {
  void operator()(ncclComm_t communicator) const { ncclCommDestroy(communicator); }
};

// A rank's number within the communicator.
int member_of(const Route& route, int rank) {
  return static_cast<int>(std::ranges::lower_bound(route.ranks, rank) - route.ranks.begin());
}

std::string describe_members(const Route& route) {
  return fmt::format("ranks {} {} {}", route.ranks.front(), route.ranks.size() == 2 ? "and" : "to",
                     route.ranks.back());
}

// By route. Each route's first member makes its id, and one exchange delivers them all.
std::vector<ncclUniqueId> exchange_ids(ProcessGroup& group, std::span<const Route> routes) {
  struct RouteId {
    int route;
    ncclUniqueId id;
  };
  std::vector<RouteId> made;
  group.agree([&] {
    for (const Route& route : routes) {
      if (route.ranks.front() != group.rank()) continue;
      made.push_back({.route = route.id});
      check_nccl(ncclGetUniqueId(&made.back().id), "naming a communicator");
    }
  });
  const std::vector<std::vector<RouteId>> by_maker = gather_lists(group, made);

  std::vector<ncclUniqueId> ids;
  for (const Route& route : routes) {
    const std::vector<RouteId>& offered = by_maker[route.ranks.front()];
    const auto found = std::ranges::find(offered, route.id, &RouteId::route);
    if (found == offered.end()) {
      throw std::logic_error(
          fmt::format("rank {} knows no route {}", route.ranks.front(), route.id));
    }
    ids.push_back(found->id);
  }
  return ids;
}

class NcclTransport final : public Transport {
 public:
  explicit NcclTransport(int rank) : rank_(rank) {}

  // Destroying a communicator waits for its transfers, whose peers a failure may have stopped.
  ~NcclTransport() override {
    monitor_.reset();
    if (std::uncaught_exceptions() == 0) {
      // In the order of opening, which all ranks share.
      for (OpenRoute& each : routes_) each.communicator.reset();
      return;
    }
    ncclGroupStart();  // so that no abort waits for a communicator that is yet to be aborted
    for (OpenRoute& each : routes_) ncclCommAbort(each.communicator.release());
    ncclGroupEnd();
  }

  // Blocks until the route's other members have called it too.
  void open(const Route& route, const ncclUniqueId& id, Device& gpu, Stream& stream) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.minCTAs = config.maxCTAs = route.summed > 0 ? kReductionBlocks : kLinkBlocks;
    ncclComm_t communicator = nullptr;
    check_nccl(ncclCommInitRankConfig(&communicator, static_cast<int>(route.ranks.size()), id,
                                      member_of(route, rank_), &config),
               "joining a communicator");
    routes_.emplace_back(OpenRoute{route}).communicator.reset(communicator);
    monitor_->watch(communicator, describe_members(route));
    warm_up(route, gpu, stream);
  }

  void exchange(int number, std::span<const Message> messages, Stream& stream) override {
    const auto& [route, communicator] = joined(number);
    for (const Message& message : messages) {
      const bool sends = message.direction == Message::Direction::send;
      if (std::ranges::binary_search(sends ? route.sends_to : route.receives_from, message.peer)) {
        continue;
      }
      throw std::logic_error(fmt::format("route {} has no connection {} rank {}", number,
                                         sends ? "to" : "from", message.peer));
    }
    cudaStream_t queue = cuda::native(stream);
    check_nccl(ncclGroupStart(), "starting a transfer");
    ncclResult_t posted = ncclSuccess;
    for (const auto& [direction, peer, data, bytes] : messages) {
      const int member = member_of(route, peer);
      posted = direction == Message::Direction::send
                   ? ncclSend(data, bytes, ncclUint8, member, communicator.get(), queue)
                   : ncclRecv(data, bytes, ncclUint8, member, communicator.get(), queue);
      if (posted != ncclSuccess) break;
    }
    const ncclResult_t launched = ncclGroupEnd();  // also after an error, or the group stays open
    check_nccl(posted, "posting a transfer");
    check_nccl(launched, "launching a transfer");
  }

  void sum(int number, const Tensor& values, Stream& stream) override {
    const auto& [route, communicator] = joined(number);
    if (values.dtype != DType::fp32 || values.size() > route.summed) {
      throw std::logic_error(fmt::format("route {} sums {} fp32 values, and is given {} in {}",
                                         number, route.summed, values.size(),
                                         name_of(values.dtype)));
    }
    check_nccl(ncclAllReduce(values.data, values.data, values.size(), ncclFloat32, ncclSum,
                             communicator.get(), cuda::native(stream)),
               "summing over ranks");
  }

 private:
  struct OpenRoute {
    Route route;
    std::unique_ptr<ncclComm, CommunicatorDestroyer> communicator;
  };

  const OpenRoute& joined(int number) const {
    const auto found =
        std::ranges::find(routes_, number, [](const OpenRoute& each) { return each.route.id; });
    if (found == routes_.end()) {
      throw std::logic_error(fmt::format("rank {} is no member of route {}", rank_, number));
    }
    return *found;
  }

  // NCCL connects to a peer at the first message each way, and each algorithm at its first sum. The
  // size of a sum picks its algorithm.
  void warm_up(const Route& route, Device& gpu, Stream& stream) {
    const std::int64_t peers = std::ssize(route.sends_to) + std::ssize(route.receives_from);
    const std::int64_t bytes =
        std::max(kGreetingBytes * peers, route.summed * size_of(DType::fp32));
    const Buffer scratch = gpu.allocate(bytes, Memory::device);
    stream.zero(scratch.get(), bytes);

    std::vector<Message> greetings;
    const auto greet = [&](Message::Direction direction, int peer) {
      std::byte* data = scratch.get() + greetings.size() * kGreetingBytes;
      greetings.push_back({direction, peer, data, kGreetingBytes});
    };
    for (const int peer : route.sends_to) greet(Message::Direction::send, peer);
    for (const int peer : route.receives_from) greet(Message::Direction::receive, peer);
    exchange(route.id, greetings, stream);
    if (route.summed > 0) sum(route.id, {scratch.get(), DType::fp32, 1, route.summed}, stream);
    stream.synchronize();
  }

  int rank_;
  std::vector<OpenRoute> routes_;  // this rank's own
  std::optional<NcclMonitor> monitor_{std::in_place};
};

void set_default(const char* name, const char* value) { setenv(name, value, /*overwrite=*/0); }

}  // namespace

void prepare_nccl_environment(int rank, GpuSharing sharing) {
  // Kernels of different communicators then start in the host's order, the same on all ranks.
  set_default("NCCL_LAUNCH_ORDER_IMPLICIT", "1");
  if (sharing == GpuSharing::exclusive) {
    // Left to itself, NCCL goes down to one block for each peer as the job grows (graph/paths.cc).
    set_default("NCCL_NCHANNELS_PER_NET_PEER", std::to_string(kMessageBlocks).c_str());
    return;
  }

  // NCCL refuses two ranks on one GPU of one host. Between "hosts", only the network is left.
  setenv("NCCL_HOSTID", fmt::format("stagecraft-rank{}", rank).c_str(), /*overwrite=*/1);
  set_default("NCCL_NET", "Socket");
  set_default("NCCL_SOCKET_IFNAME", "lo");
  set_default("NCCL_IB_DISABLE", "1");
  set_default("NCCL_MNNVL_ENABLE", "0");
  set_default("NCCL_NVLS_ENABLE", "0");
  set_default("NCCL_MAX_CTAS", "2");
}

std::string nccl_version() {
  int code = 0;
  check_nccl(ncclGetVersion(&code), "reading its version");
  return fmt::format("NCCL {}.{}.{}", code / 10000, code / 100 % 100, code % 100);
}

std::unique_ptr<Transport> open_nccl_transport(ProcessGroup& group, Device& gpu,
                                               std::span<const Route> routes) {
  const std::unique_ptr<Stream> stream = gpu.make_stream("warm-up", Priority::high);
  auto transport = std::make_unique<NcclTransport>(group.rank());
  const std::vector<ncclUniqueId> ids = exchange_ids(group, routes);
  for (std::size_t index = 0; index < routes.size(); ++index) {
    transport->open(routes[index], ids[index], gpu, *stream);
  }
  return transport;
}

}  // namespace stagecraft
