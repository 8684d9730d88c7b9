#pragma once

#include <nccl.h>

#include <mutex>
#include <stop_token>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

namespace stagecraft {

// Throws std::runtime_error with NCCL's own message, unless the call succeeded.
void check_nccl(ncclResult_t result, std::string_view what);

// After a network error NCCL's kernels spin for ever, and only ncclCommGetAsyncError tells. This
// polls it. An error is an exception on the monitor's own thread, which nothing catches: the
// program's terminate handler reports it and ends the job.
//
// It takes no turns with the thread that issues transfers, which by then may be blocked inside
// NCCL on a full launch queue. On a blocking communicator the call only reads atomics (init.cc).
class NcclMonitor {
 public:
  // The communicator must outlive the monitor. `members` is such as "ranks 2 and 3".
  void watch(ncclComm_t communicator, std::string members);

 private:
  struct Watched {
    ncclComm_t communicator;
    std::string members;
  };

  void poll(const std::stop_token& stop);

  std::mutex mutex_;
  std::vector<Watched> watched_;
  std::jthread thread_{[this](const std::stop_token& stop) { poll(stop); }};
};

}  // namespace stagecraft
