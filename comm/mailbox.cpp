#include "comm/mailbox.h"

#include <array>
#include <string>

#include "comm/mpi_communicator.h"

namespace stagecraft {

struct Mailbox::Outgoing {
  std::string note;
  MPI_Request request = MPI_REQUEST_NULL;
};

Mailbox::Mailbox(ProcessGroup& group) : ranks_(group.split(0)), outgoing_(group.size()) {}

Mailbox::~Mailbox() {
  MpiCommunicator* mpi = ranks_.communicator();
  if (mpi == nullptr) return;
  MpiThread::Requests pending;
  mpi->thread().complete_soon(pending, [&](MpiThread::Requests& requests) {
    for (const Outgoing& outgoing : outgoing_) requests.push_back(outgoing.request);
  });
}

void Mailbox::post(int to, std::string_view note) {
  const MpiCommunicator& mpi = *ranks_.communicator();
  Outgoing& outgoing = outgoing_[to];
  mpi.thread().call([&] {
    int gone = 0;
    MPI_Test(&outgoing.request, &gone, MPI_STATUS_IGNORE);
    if (gone == 0) return;
    outgoing.note = note.substr(0, kLargestNote);
    MPI_Isend(outgoing.note.data(), static_cast<int>(outgoing.note.size()), MPI_BYTE, to, 0,
              mpi.handle(), &outgoing.request);
  });
}

void Mailbox::collect(const std::function<void(int, std::string_view)>& read) {
  const MpiCommunicator* mpi = ranks_.communicator();
  if (mpi == nullptr) return;
  mpi->thread().call([&] {
    // Open MPI looks at its sockets only in some of its calls, so one empty probe proves nothing.
    constexpr int kPatience = 16;
    for (int misses = 0; misses < kPatience;) {
      int found = 0;
      MPI_Status status;
      MPI_Iprobe(MPI_ANY_SOURCE, 0, mpi->handle(), &found, &status);
      if (found == 0) {
        ++misses;
        continue;
      }
      std::array<char, kLargestNote> note{};
      int size = 0;
      MPI_Recv(note.data(), note.size(), MPI_BYTE, status.MPI_SOURCE, 0, mpi->handle(), &status);
      MPI_Get_count(&status, MPI_BYTE, &size);
      read(status.MPI_SOURCE, {note.data(), static_cast<std::size_t>(size)});
    }
  });
}

}  // namespace stagecraft
