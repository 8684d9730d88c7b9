#pragma once

#include "kernels/cpu/stream.h"
#include "kernels/device.h"

namespace stagecraft::cpu {

// The host as a device. Its streams are HostStreams, and its memory is the process's own.
class HostDevice final : public Device {
 public:
  explicit HostDevice(int threads);

  const DeviceInfo& info() const override { return info_; }
  std::int64_t free_bytes() const override;
  Buffer allocate(std::int64_t bytes, Memory memory) override;
  std::unique_ptr<Stream> make_stream(const std::string& name, Priority priority) override;
  std::unique_ptr<Event> make_event(Timing timing) override;
  std::unique_ptr<Ops> make_ops(Stream& stream, const OpsOptions& options) override;

  // The signal is raised while a compute stream, which is one of normal priority, waits for an
  // event.
  IdleSignal& idle_signal() { return idle_signal_; }

 private:
  int threads_;
  DeviceInfo info_;
  IdleSignal idle_signal_;
};

}  // namespace stagecraft::cpu
