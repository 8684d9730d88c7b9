#pragma once

#include <stdexcept>

#include "kernels/ops.h"

namespace stagecraft {

// Switches on every fast path that the device can run, including those that are off by default.
inline void enable_every_path(Ops& ops) {
  for (const FastPath& path : ops.fast_paths()) {
    try {
      ops.enable_fast_path(path.name);
    } catch (const std::invalid_argument&) {  // NOLINT(bugprone-empty-catch): it stays off
    }
  }
}

}  // namespace stagecraft
