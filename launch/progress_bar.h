#pragma once

#include <chrono>
#include <cstdint>
#include <optional>

namespace stagecraft {

// Shows progress through a count of bytes on standard error. On a terminal, one line is redrawn and
// erased at the end. A log gets a new line every ten seconds.
class ProgressBar {
 public:
  explicit ProgressBar(std::optional<std::int64_t> total_bytes);
  ~ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  void show(std::int64_t bytes);
  double seconds() const;

 private:
  std::optional<std::int64_t> total_;
  bool on_terminal_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  double next_;  // when the next line is due, in seconds from the start
};

}  // namespace stagecraft
