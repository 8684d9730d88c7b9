#include "tests/emulator/device/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <map>
#include <mutex>
#include <string_view>
#include <vector>

#include "tests/emulator/state.h"

namespace stagecraft::emulator {
namespace {

// Addresses are never used twice, so a stale pointer stays wrong.
constexpr std::size_t kArenaBytes = std::size_t{1} << 38;
constexpr std::size_t kChunkBytes = std::size_t{1} << 16;
constexpr std::size_t kWordBytes = 4;

// A task, as its ticket times kMaxStreams plus its stream; 0 for none.
using Stamp = std::uint32_t;

struct WordHistory {
  Stamp writer;
  std::array<Stamp, 2> readers;
};

struct Allocation {
  std::byte* data;
  std::size_t bytes;
  Memory memory;
  WordHistory* history;

  std::byte* first_chunk() const { return data - kAlignment; }
  std::size_t span() const { return round_up(kAlignment + bytes, kChunkBytes); }
  std::size_t history_bytes() const { return ceil_div(bytes, kWordBytes) * sizeof(WordHistory); }
};

template <typename T>
T* reserve(std::size_t bytes, int protection, void* at = nullptr) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at ? MAP_FIXED : 0);
  void* start = mmap(at, bytes, protection, flags, -1, 0);
  require(start != MAP_FAILED, "cannot reserve {} bytes of addresses", bytes);
  return static_cast<T*>(start);
}

struct Arena {
  std::byte* start = reserve<std::byte>(kArenaBytes, PROT_NONE);
  const Allocation** by_chunk =
      reserve<const Allocation*>(kArenaBytes / kChunkBytes * sizeof(void*), PROT_READ | PROT_WRITE);
  // A protection key shuts out all threads but one. Where the processor has none, the pages are
  // shut to everyone whenever no task runs.
  int key = pkey_alloc(0, PKEY_DISABLE_ACCESS);
  bool open = false;

  std::mutex mutex;
  std::map<const void*, Allocation> live;
  std::size_t used = 0;
  std::size_t device_bytes = 0;

  std::vector<const char*> task_names;  // by ticket
  Stamp task = 0;
  Clock clock{};

  bool holds(const void* address) const { return offset_of(address) < kArenaBytes; }
  std::size_t offset_of(const void* address) const {
    return reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(start);
  }
};

// Never destroyed: tasks may still run while the process exits.
Arena& arena = *new Arena;
struct sigaction earlier_handler;

void explain_segmentation_fault(int signal, siginfo_t* info, void* /*context*/) {
  constexpr std::string_view kMessage =
      "CUDA emulator: host code touched device memory, or memory that was freed\n";
  if (arena.holds(info->si_addr)) {
    [[maybe_unused]] const auto written = write(STDERR_FILENO, kMessage.data(), kMessage.size());
  }
  sigaction(signal, &earlier_handler, nullptr);  // which gets the fault when it repeats
}

void watch_for_host_accesses() {
  struct sigaction handler {};
  handler.sa_sigaction = explain_segmentation_fault;
  handler.sa_flags = SA_SIGINFO;
  sigaction(SIGSEGV, &handler, &earlier_handler);
}

void protect(const Allocation& allocation) {
  if (allocation.memory != Memory::device) return;
  const int protection = arena.key >= 0 || arena.open ? PROT_READ | PROT_WRITE : PROT_NONE;
  pkey_mprotect(allocation.first_chunk(), allocation.span(), protection, arena.key);
}

const Allocation& allocation_holding(const void* data, std::size_t bytes) {
  const Allocation* found = arena.by_chunk[arena.offset_of(data) / kChunkBytes];
  require(found != nullptr, "{} bytes at {} are out of bounds, or were freed", bytes, data);
  const std::ptrdiff_t offset = static_cast<const std::byte*>(data) - found->data;
  require(offset >= 0 && offset + bytes <= found->bytes,
          "{} bytes at offset {} are out of bounds of an allocation of {}", bytes, offset,
          found->bytes);
  return *found;
}

bool precedes_task(Stamp stamp) { return stamp / kMaxStreams <= arena.clock[stamp % kMaxStreams]; }

std::string describe(Stamp stamp) {
  return fmt::format("{} (task {}, on stream {})", arena.task_names[stamp / kMaxStreams],
                     stamp / kMaxStreams, stamp % kMaxStreams);
}

void require_order(Stamp other, const char* did, Access access) {
  if (precedes_task(other)) [[likely]] {
    return;
  }
  fault(fmt::format("race between streams: {} {} memory that {} {}, and no event orders them",
                    describe(arena.task), access == Access::read ? "reads" : "writes",
                    describe(other), did));
}

}  // namespace

void* allocate(std::size_t bytes, Memory memory) {
  const std::scoped_lock lock(arena.mutex);
  if (bytes > kDeviceBytes - (memory == Memory::device ? arena.device_bytes : 0)) return nullptr;
  if (arena.used == 0) watch_for_host_accesses();

  std::byte* data = arena.start + arena.used + kAlignment;
  Allocation& allocation = arena.live[data] = {data, bytes, memory};
  const std::size_t first_chunk = arena.used / kChunkBytes;
  arena.used += allocation.span() + kChunkBytes;
  require(arena.used <= kArenaBytes, "out of addresses");
  if (memory == Memory::device) arena.device_bytes += bytes;

  allocation.history = reserve<WordHistory>(allocation.history_bytes(), PROT_READ | PROT_WRITE);
  mprotect(allocation.first_chunk(), allocation.span(), PROT_READ | PROT_WRITE);
  std::memset(data, kPoison, bytes);
  protect(allocation);
  std::fill_n(arena.by_chunk + first_chunk, allocation.span() / kChunkBytes, &allocation);
  return data;
}

void release(void* data, Memory memory) {
  const std::scoped_lock lock(arena.mutex);
  const auto found = arena.live.find(data);
  require(found != arena.live.end() && found->second.memory == memory,
          "{} is freed twice, or by the wrong function", data);
  const Allocation& allocation = found->second;
  std::fill_n(arena.by_chunk + arena.offset_of(data) / kChunkBytes, allocation.span() / kChunkBytes,
              nullptr);
  reserve<std::byte>(allocation.span(), PROT_NONE, allocation.first_chunk());
  munmap(allocation.history, allocation.history_bytes());
  if (memory == Memory::device) arena.device_bytes -= allocation.bytes;
  arena.live.erase(found);
}

void note_library_memory(std::ptrdiff_t bytes) {
  const std::scoped_lock lock(arena.mutex);
  arena.device_bytes += bytes;
}

std::size_t device_bytes_in_use() {
  const std::scoped_lock lock(arena.mutex);
  return arena.device_bytes;
}

Place locate(const void* data, std::size_t bytes) {
  if (!arena.holds(data)) return Place::pageable_host;
  const bool on_device = allocation_holding(data, bytes).memory == Memory::device;
  return on_device ? Place::device : Place::pinned_host;
}

void require_device_memory(const void* data, std::size_t bytes, const char* what) {
  require(locate(data, bytes) == Place::device, "{} at {} is not device memory", what, data);
}

void open_device_memory(bool open) {
  const std::scoped_lock lock(arena.mutex);
  if (arena.open == open) return;
  arena.open = open;
  if (arena.key >= 0) {
    pkey_set(arena.key, 0);
    return;
  }
  for (const auto& [data, allocation] : arena.live) protect(allocation);
}

void begin_task(const char* name, int stream, Ticket ticket, const Clock& clock) {
  require(ticket < Stamp{0xffffffff} / kMaxStreams, "too many tasks for one process");
  if (arena.task_names.size() <= ticket) arena.task_names.resize(ticket + 1);
  arena.task_names[ticket] = name;
  arena.task = ticket * kMaxStreams + stream;
  arena.clock = clock;
}

bool touch(const void* data, std::size_t bytes, Access access) {
  if (!arena.holds(data)) return false;
  const Allocation& allocation = allocation_holding(data, bytes);
  const std::size_t offset = static_cast<const std::byte*>(data) - allocation.data;
  const WordHistory* end = allocation.history + (offset + bytes + kWordBytes - 1) / kWordBytes;
  for (WordHistory* word = allocation.history + offset / kWordBytes; word < end; ++word) {
    require_order(word->writer, "wrote", access);
    if (access == Access::read) {
      word->readers[precedes_task(word->readers[0]) ? 0 : 1] = arena.task;
    } else {
      for (const Stamp reader : word->readers) require_order(reader, "read", access);
      *word = {arena.task, {}};
    }
  }
  return true;
}

}  // namespace stagecraft::emulator
