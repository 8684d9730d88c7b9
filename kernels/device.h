#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "kernels/ops.h"

namespace stagecraft {

// Every allocation starts on this boundary, which cuBLASLt's plans assume of their operands.
inline constexpr std::int64_t kAlignment = 256;

// Memory that frees itself. It must not outlive its device.
using Buffer = std::unique_ptr<std::byte, std::function<void(std::byte*)>>;

enum class DeviceKind : std::uint8_t { cpu, cuda };
enum class Memory : std::uint8_t { device, pinned_host };
enum class Copy : std::uint8_t { host_to_device, device_to_host, device_to_device };
enum class Priority : std::uint8_t { normal, high };
enum class Timing : std::uint8_t { off, on };

// A point in a stream. As in CUDA, an event that was never recorded counts as done, and a wait
// binds to the latest record made before it.
class Event {
 public:
  virtual ~Event() = default;
  virtual bool done() const = 0;
  // Sleeps until the event is done. Any thread may call this, but not while the event is being
  // recorded.
  virtual void synchronize() const = 0;
  // Both events must be done, and made with Timing::on.
  virtual double seconds_since(const Event& earlier) const = 0;
};

// A queue of work that runs in order, asynchronously to the host. One thread enqueues on it.
class Stream {
 public:
  virtual ~Stream() = default;
  virtual void record(Event& event) = 0;
  virtual void wait(const Event& event) = 0;
  // The host's side must stay untouched until the copy has run. It should be pinned: a copy with
  // pageable memory may block the host.
  virtual void copy(void* to, const void* from, std::int64_t bytes, Copy direction) = 0;
  virtual void zero(void* data, std::int64_t bytes) = 0;
  // Blocks until the queue is empty, and throws what its work threw.
  virtual void synchronize() = 0;
};

// A file that a GPU reads and writes without passing through host memory. Calls block, and may come
// from several threads. The caller must first wait for all other use of the memory.
class DirectFile {
 public:
  static constexpr std::int64_t kScratchBytes = 4096;

  virtual ~DirectFile() = default;
  // Like pwrite and pread, these return the number of bytes moved, or -1 with errno set.
  virtual std::int64_t write(const std::byte* from, std::int64_t bytes, std::int64_t offset) = 0;
  virtual std::int64_t read(std::byte* to, std::int64_t bytes, std::int64_t offset) = 0;
  // Returns a checksum of device memory. `bytes` is a multiple of 16, and `scratch` is
  // kScratchBytes of pinned host memory.
  virtual std::uint64_t checksum(const std::byte* data, std::int64_t bytes, Stream& stream,
                                 std::byte* scratch) const = 0;
};

struct DirectAccess {
  std::unique_ptr<DirectFile> file;
  std::string why_none;
};

struct DeviceInfo {
  DeviceKind kind = DeviceKind::cpu;
  std::string name;  // "NVIDIA H100 80GB HBM3", or the processor's model
  std::int64_t memory_bytes = 0;
  bool emulated = false;               // its timings mean nothing
  std::vector<std::string> libraries;  // with their versions, such as "OpenBLAS 0.3.21"
};

// One GPU, or one rank's share of the host's cores. It must outlive everything that it makes.
class Device {
 public:
  virtual ~Device() = default;
  virtual const DeviceInfo& info() const = 0;
  virtual std::int64_t free_bytes() const = 0;

  // The contents are undefined. Throws std::runtime_error when memory runs out.
  virtual Buffer allocate(std::int64_t bytes, Memory memory) = 0;
  virtual std::unique_ptr<Stream> make_stream(const std::string& name, Priority priority) = 0;
  virtual std::unique_ptr<Event> make_event(Timing timing) = 0;
  virtual std::unique_ptr<Ops> make_ops(Stream& stream, const OpsOptions& options) = 0;
  // Gives the device direct access to a file. The descriptor must be open with O_DIRECT, and must
  // outlive the result.
  virtual DirectAccess open_direct(int /*descriptor*/) { return {}; }

  // Call once on every thread that uses the device, other than the one that opened it.
  virtual void attach_thread() {}
  // Names a stretch of the calling thread's work for a profiler.
  virtual void push_range(const char* /*name*/) {}
  virtual void pop_range() {}
};

}  // namespace stagecraft
