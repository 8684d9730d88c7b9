#pragma once

#include <unistd.h>

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <optional>
#include <string>

#include "runtime/units.h"

namespace stagecraft {

// Shows progress through a count of bytes on standard error. On a terminal, one line is redrawn and
// erased at the end. A log gets a new line every ten seconds.
class ProgressBar {
 public:
  explicit ProgressBar(std::optional<std::int64_t> total_bytes) : total_(total_bytes) {}
  ~ProgressBar() { std::fputs(on_terminal_ ? kEraseLine : "", stderr); }
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  void show(std::int64_t bytes) {
    const double now = seconds();
    if (now < next_ || bytes == 0) return;
    next_ = now + (on_terminal_ ? kRedrawSeconds : kLogSeconds);
    const std::string line = format_progress(bytes, total_, now);
    std::fputs((on_terminal_ ? kEraseLine + line : line + '\n').c_str(), stderr);
  }

  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr const char* kEraseLine = "\r\x1b[K";
  static constexpr double kRedrawSeconds = 0.1;
  static constexpr double kLogSeconds = 10;

  std::optional<std::int64_t> total_;
  bool on_terminal_ = isatty(STDERR_FILENO) != 0;
  Clock::time_point start_ = Clock::now();
  double next_ =
      on_terminal_ ? 0 : kLogSeconds;  // when the next line is due, in seconds from the start
};

}  // namespace stagecraft
