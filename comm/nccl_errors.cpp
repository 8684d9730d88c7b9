#include "comm/nccl_errors.h"

#include <fmt/core.h>
#include <pthread.h>

#include <chrono>
#include <condition_variable>
#include <stdexcept>
#include <utility>

namespace stagecraft {
namespace {

constexpr std::chrono::milliseconds kPollInterval{100};

// NCCL keeps its latest warning, which has the details, whatever NCCL_DEBUG says.
std::string message_of(ncclResult_t result) {
  const std::string_view details = ncclGetLastError(nullptr);
  return fmt::format("{}{}{}", ncclGetErrorString(result), details.empty() ? "" : ". ", details);
}

}  // namespace

void check_nccl(ncclResult_t result, std::string_view what) {
  if (result == ncclSuccess) return;
  throw std::runtime_error(fmt::format("NCCL failed ({}): {}", what, message_of(result)));
}

void NcclMonitor::watch(ncclComm_t communicator, std::string members) {
  const std::lock_guard lock(mutex_);
  watched_.push_back({communicator, std::move(members)});
}

void NcclMonitor::poll(const std::stop_token& stop) {
  pthread_setname_np(pthread_self(), "nccl monitor");
  std::unique_lock lock(mutex_);
  std::condition_variable_any pause;
  while (!pause.wait_for(lock, stop, kPollInterval, [&] { return stop.stop_requested(); })) {
    for (const Watched& watched : watched_) {
      ncclResult_t state = ncclSuccess;
      check_nccl(ncclCommGetAsyncError(watched.communicator, &state), "asking for errors");
      if (state == ncclSuccess || state == ncclInProgress) continue;
      throw std::runtime_error(
          fmt::format("NCCL failed between {}: {}; check those ranks, their hosts and the network, "
                      "and run the same command again",
                      watched.members, message_of(state)));
    }
  }
}

}  // namespace stagecraft
