#include "launch/progress_bar.h"

#include <unistd.h>

#include <cstdio>
#include <string>

#include "runtime/units.h"

namespace stagecraft {
namespace {

constexpr const char* kEraseLine = "\r\x1b[K";
constexpr double kRedrawSeconds = 0.1;
constexpr double kLogSeconds = 10;

}  // namespace

ProgressBar::ProgressBar(std::optional<std::int64_t> total_bytes)
    : total_(total_bytes),
      on_terminal_(isatty(STDERR_FILENO) != 0),
      next_(on_terminal_ ? 0 : kLogSeconds) {}

ProgressBar::~ProgressBar() {
  if (on_terminal_) std::fputs(kEraseLine, stderr);
}

void ProgressBar::show(std::int64_t bytes) {
  const double now = seconds();
  if (now < next_ || bytes == 0) return;
  next_ = now + (on_terminal_ ? kRedrawSeconds : kLogSeconds);
  const std::string line = format_progress(bytes, total_, now);
  std::fputs((on_terminal_ ? kEraseLine + line : line + '\n').c_str(), stderr);
}

double ProgressBar::seconds() const {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
}

}  // namespace stagecraft
