#include "runtime/faults/stop_request.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <string_view>

namespace stagecraft {
namespace {

using Clock = std::chrono::steady_clock;

std::atomic<const char*> signalled = nullptr;  // the reason
std::atomic<Clock::time_point> first_interrupt = Clock::time_point::max();
const Clock::time_point kProcessStart = Clock::now();

void handle(int number, void (*handler)(int)) {
  struct sigaction action = {};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  sigaction(number, &action, nullptr);
}

void on_interrupt(int number) {
  signalled = kInterrupted;
  if (first_interrupt.load() == Clock::time_point::max()) {
    first_interrupt = Clock::now();
    // A step can be long. A user who sees no answer presses Ctrl-C again, and loses the work.
    constexpr std::string_view kText =
        "\nstagecraft: finishing the step and saving; another Ctrl-C quits without saving\n";
    const int error = errno;
    [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, kText.data(), kText.size());
    errno = error;
    return;
  }
  // Programs such as `timeout` deliver one interrupt twice in quick succession.
  if (Clock::now() - first_interrupt.load() < std::chrono::seconds(1)) return;
  handle(number, SIG_DFL);
  raise(number);
}

}  // namespace

void listen_for_stop_signal() {
  handle(SIGUSR1, [](int /*signal*/) { signalled = "SIGUSR1 came"; });
}

void listen_for_interrupts() {
  handle(SIGINT, on_interrupt);
  handle(SIGTERM, [](int /*signal*/) { signalled = "SIGTERM came"; });
  handle(SIGPIPE, SIG_IGN);
  struct sigaction hangup = {};
  sigaction(SIGHUP, nullptr, &hangup);
  if (hangup.sa_handler != SIG_IGN)  // as it is under nohup
    handle(SIGHUP, [](int /*signal*/) { signalled = "SIGHUP came"; });
}

std::optional<std::string> StopRequest::poll(ProcessGroup& group, double needed) {
  const char* reason = signalled;
  if (reason == nullptr && group.rank() == 0) {
    const std::chrono::duration<double> elapsed = Clock::now() - kProcessStart;
    if (time_limit_ && elapsed.count() + needed > *time_limit_) reason = "the time limit is near";
    if (std::error_code ignored; exists(file_, ignored)) reason = "the stop file appeared";
  }
  if (!group.any(reason != nullptr)) return std::nullopt;
  return std::ranges::max(group.all_gather(reason != nullptr ? reason : ""));
}

bool StopRequest::clear(ProcessGroup& group) const {
  std::error_code ignored;
  return group.any(group.rank() == 0 && remove(file_, ignored));
}

}  // namespace stagecraft
