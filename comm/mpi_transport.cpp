// Transfers between CPU ranks. A stream's worker hands each one to the MPI thread and sleeps, so
// the stream is held as NCCL would hold it.

#include <algorithm>
#include <map>

#include "comm/mpi_communicator.h"
#include "comm/transport.h"
#include "kernels/cpu/device.h"

namespace stagecraft {
namespace {

constexpr std::int64_t kLargestPiece = std::int64_t{1} << 30;  // MPI's counts are ints

void post(const Message& message, int tag, MPI_Comm ranks, MpiThread::Requests& requests) {
  for (std::int64_t done = 0; done < message.bytes; done += kLargestPiece) {
    std::byte* piece = static_cast<std::byte*>(message.data) + done;
    const int bytes = static_cast<int>(std::min(kLargestPiece, message.bytes - done));
    if (message.direction == Message::Direction::send) {
      // Never buffered, so that a small model shows the deadlocks that a large one would have.
      MPI_Issend(piece, bytes, MPI_BYTE, message.peer, tag, ranks, &requests.emplace_back());
    } else {
      MPI_Irecv(piece, bytes, MPI_BYTE, message.peer, tag, ranks, &requests.emplace_back());
    }
  }
}

class MpiTransport final : public Transport {
 public:
  MpiTransport(ProcessGroup& group, cpu::HostDevice& device, std::span<const Route> routes)
      : ranks_(group.split(0)) {
    for (const Route& route : routes) {
      OpenRoute& open = routes_[route.id];
      open.requests.reserve(2 * (route.sends_to.size() + route.receives_from.size()) + 1);
      if (route.summed > 0) open.members = group.split(0);
    }
    if (MpiCommunicator* mpi = ranks_.communicator()) mpi->thread().pace_by(&device.idle_signal());
  }

  ~MpiTransport() override {
    if (MpiCommunicator* mpi = ranks_.communicator()) mpi->thread().pace_by(nullptr);
  }

  void exchange(int route, std::span<const Message> messages, Stream& stream) override {
    static_cast<cpu::HostStream&>(stream).enqueue([this, route, messages] {
      const MpiCommunicator& mpi = *ranks_.communicator();
      mpi.thread().complete(routes_.at(route).requests, [&](MpiThread::Requests& requests) {
        for (const Message& message : messages) post(message, route, mpi.handle(), requests);
      });
    });
  }

  void sum(int route, const Tensor& values, Stream& stream) override {
    if (routes_.at(route).members.size() == 1) return;
    static_cast<cpu::HostStream&>(stream).enqueue([this, route, values] {
      const MpiCommunicator& mpi = *routes_.at(route).members.communicator();
      mpi.thread().complete(routes_.at(route).requests, [&](MpiThread::Requests& requests) {
        MPI_Iallreduce(MPI_IN_PLACE, values.data, static_cast<int>(values.size()), MPI_FLOAT,
                       MPI_SUM, mpi.handle(), &requests.emplace_back());
      });
    });
  }

 private:
  struct OpenRoute {
    MpiThread::Requests requests;
    ProcessGroup members;  // only where the route sums
  };

  ProcessGroup ranks_;               // a copy of the group, in which a message's tag is its route
  std::map<int, OpenRoute> routes_;  // this rank's own
};

}  // namespace

std::unique_ptr<Transport> open_mpi_transport(ProcessGroup& group, Device& cpu,
                                              std::span<const Route> routes) {
  return std::make_unique<MpiTransport>(group, dynamic_cast<cpu::HostDevice&>(cpu), routes);
}

}  // namespace stagecraft
