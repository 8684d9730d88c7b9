#pragma once

#include <cstdint>
#include <memory>

#include "kernels/cpu/callback.h"

namespace stagecraft::cpu {

// The part of a job that one thread of the team runs.
struct Share {
  std::int64_t begin;
  std::int64_t end;
  float* scratch;  // private to the thread, and aligned to a cache line
};

// A thread pool whose members are the calling thread and its helpers. Helpers sleep between jobs.
class Team {
 public:
  explicit Team(int size);
  ~Team();

  int size() const { return size_; }

  // Cuts [0, count) into even shares, at most one for each member and none under `least` items, and
  // runs `work` on each. Returns the number of shares when all are done. The cuts depend only on
  // the arguments and the team's size. `work` must not throw, and runs with subnormal numbers
  // flushed to zero on x86.
  int split(std::int64_t count, std::int64_t least, Callback<Share> work);

  // Each member's scratch space. It may grow only between jobs.
  void grow_scratch(std::int64_t floats);
  std::int64_t scratch_floats() const { return scratch_floats_; }
  float* scratch(int member) const;

 private:
  struct Crew;

  int size_;
  std::int64_t scratch_floats_ = 0;
  std::unique_ptr<Crew> crew_;
};

}  // namespace stagecraft::cpu
