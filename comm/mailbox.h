#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "comm/process_group.h"

namespace stagecraft {

// Short notes between ranks, which never wait for the other side. One thread uses it, beside
// whatever else the group does. All ranks construct it together.
class Mailbox {
 public:
  static constexpr std::size_t kLargestNote = 512;

  explicit Mailbox(ProcessGroup& group);
  ~Mailbox();

  // Drops the note if the last one to that rank has still not left.
  void post(int to, std::string_view note);
  // Calls `read` with the sender and text of each note that has come.
  void collect(const std::function<void(int, std::string_view)>& read);

 private:
  struct Outgoing;

  ProcessGroup ranks_;
  std::vector<Outgoing> outgoing_;  // by rank
};

}  // namespace stagecraft
