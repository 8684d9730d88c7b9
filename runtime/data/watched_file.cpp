#include "runtime/data/watched_file.h"

#include <fmt/core.h>
#include <sys/stat.h>

#include <atomic>
#include <csetjmp>
#include <csignal>
#include <stdexcept>

namespace stagecraft {
namespace {

thread_local sigjmp_buf* recovery = nullptr;  // set while this thread reads a watched file
struct sigaction earlier_action;

void on_bus_error(int signal) {
  if (recovery != nullptr) siglongjmp(*recovery, 1);
  sigaction(signal, &earlier_action, nullptr);
  std::raise(signal);
}

// A mapped page that the file no longer has raises SIGBUS. No check beforehand can rule that out.
bool survives(const std::function<void(std::string_view)>& use, std::string_view bytes) {
  [[maybe_unused]] static const int kInstalled = [] {
    struct sigaction action {};
    action.sa_handler = on_bus_error;
    action.sa_flags = SA_NODEFER;
    return sigaction(SIGBUS, &action, &earlier_action);
  }();
  sigjmp_buf here;
  // The mask is restored because ThreadSanitizer blocks the signal in handlers, despite SA_NODEFER.
  if (sigsetjmp(here, /*savemask=*/1) != 0) {
    recovery = nullptr;
    return false;
  }
  recovery = &here;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  use(bytes);
  std::atomic_signal_fence(std::memory_order_seq_cst);
  recovery = nullptr;
  return true;
}

}  // namespace

WatchedFile::WatchedFile(MappedFile file) : file_(std::move(file)), first_version_(version()) {}

std::optional<WatchedFile::Version> WatchedFile::version() const {
  struct stat status {};
  if (stat(file_.path().c_str(), &status) != 0) return std::nullopt;
  return Version{status.st_size, static_cast<std::int64_t>(status.st_ino), status.st_mtim.tv_sec,
                 status.st_mtim.tv_nsec};
}

void WatchedFile::read(const std::function<void(std::string_view)>& use) const {
  const bool whole = survives(use, file_.bytes());
  const std::optional<Version> now = version();
  const bool resized = now && now->front() != file_.size();
  if (whole && !resized && (!now || now == first_version_)) return;
  throw std::runtime_error(fmt::format(
      "'{}' changed during the run ({}), but data must stay as it was; restore it to go on, or "
      "start a new run on the new data",
      file_.path(),
      resized ? fmt::format("it had {} bytes, and has {}", file_.size(), now->front())
      : whole ? "it was written again"
              : "a part of it can no longer be read"));
}

}  // namespace stagecraft
