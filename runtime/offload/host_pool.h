#pragma once

#include "kernels/device.h"
#include "scheduler/lowering/plan.h"

namespace stagecraft {

// The host tier: pinned memory, which a stream copies to and from.
class HostPool {
 public:
  HostPool(Device& device, std::int64_t bytes)
      : pinned_(device.allocate(bytes, Memory::pinned_host)) {}

  // A store or a load, whose operands are offsets from `arena`.
  void enqueue(const Instruction& copy, std::byte* arena, Stream& stream) const {
    for (std::size_t index = 0; index < copy.extents.size(); ++index) {
      const auto [place, bytes] = copy.extents[index];
      std::byte* on_device = arena + copy.operands[index];
      if (copy.action == Action::store) {
        stream.copy(pinned_.get() + place, on_device, bytes, Copy::device_to_host);
      } else {
        stream.copy(on_device, pinned_.get() + place, bytes, Copy::host_to_device);
      }
    }
  }

 private:
  Buffer pinned_;
};

}  // namespace stagecraft
