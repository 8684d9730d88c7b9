#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "comm/process_group.h"

namespace stagecraft {

// From here on, SIGUSR1 asks the run to stop instead of killing the process.
void listen_for_stop_signal();
// From here on SIGINT, SIGTERM and SIGHUP do too, and a closed pipe makes a write fail instead of
// killing the process. Another SIGINT, a second or more after the first, still kills it.
void listen_for_interrupts();

inline constexpr const char* kInterrupted = "SIGINT came";

// The reasons for a run to save and stop before its last step.
class StopRequest {
 public:
  // The stop file is STOP in `folder`.
  StopRequest(const std::filesystem::path& folder, std::optional<double> time_limit)
      : file_(folder / "STOP"), time_limit_(time_limit) {}

  // Why the job should stop after the step now in flight, if it should. `needed` is the time that
  // going on for another step would take. All ranks call this together, and get the same answer.
  std::optional<std::string> poll(ProcessGroup& group, double needed);
  // Once the run has saved, so that the same command can go on. Returns whether the stop file was
  // there. All ranks call this together.
  bool clear(ProcessGroup& group) const;

 private:
  std::filesystem::path file_;
  std::optional<double> time_limit_;
};

}  // namespace stagecraft
