#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "kernels/device.h"

// Device and pinned memory, and the record of which task last touched each word of it.
namespace stagecraft::emulator {

inline constexpr int kMaxStreams = 64;
inline constexpr std::size_t kDeviceBytes = std::size_t{8} << 30;

// Numbers the tasks of all streams in the order of their issue, from 1.
using Ticket = std::uint32_t;
// For each stream, the last of its tasks that is sure to have ended before some point.
using Clock = std::array<Ticket, kMaxStreams>;

enum class Access : std::uint8_t { read, write };
enum class Place : std::uint8_t { device, pinned_host, pageable_host };

// Fresh memory is poisoned, and aligned no better than CUDA promises. Null if the device is full.
void* allocate(std::size_t bytes, Memory memory);
void release(void* data, Memory memory);
std::size_t device_bytes_in_use();
// Counts device memory that a library takes for itself, or with a negative size gives back.
void note_library_memory(std::ptrdiff_t bytes);

// Where a range lies. One that is partly allocated, or freed, is a fault.
Place locate(const void* data, std::size_t bytes);
void require_device_memory(const void* data, std::size_t bytes, const char* what);

// The rest is for the one thread that runs tasks, to which alone device memory is open.
void open_device_memory(bool open);
void begin_task(const char* name, int stream, Ticket ticket, const Clock& clock);
// Notes an access by the running task. It is a fault if another stream's task conflicts with it and
// no event orders the two, whichever ran first. False for pageable memory.
bool touch(const void* data, std::size_t bytes, Access access);

}  // namespace stagecraft::emulator
