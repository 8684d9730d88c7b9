#include "tests/emulator/kernel/shared_memory.h"

#include <link.h>

#include <algorithm>
#include <cstring>
#include <span>
#include <vector>

#include "tests/emulator/kernel/block.h"
#include "tests/emulator/kernel/launch.h"
#include "tests/emulator/state.h"

namespace stagecraft::cuda {

alignas(128) thread_local std::byte dynamic_shared_memory[emulator::kMaxSharedBytes];

}  // namespace stagecraft::cuda

namespace stagecraft::emulator {
namespace {

constexpr std::size_t kCellBytes = 2;  // a bf16
constexpr std::size_t kLargestAlignment = 1024;
constexpr int kBanks = 32;
constexpr int kBankBytes = 4;

// Flags on a cell's reader, for reads that nothing orders among themselves.
constexpr std::uint16_t kOtherLanesToo = 0x4000;
constexpr std::uint16_t kOtherWarpsToo = 0x8000;

struct Cell {
  Moment write;
  Moment read;
  std::uint32_t writer_fences;  // how often the writer had run fence.proxy.async by then
};

struct AsyncCopy {
  void* shared;
  const void* global;
  int bytes;
  int source_bytes;
  int age = 0;  // the commits since it started
};

struct SharedMemory {
  std::span<std::byte> all;     // the program's thread-local storage, on the kernels' thread
  std::span<std::byte> unused;  // the dynamic part beyond what the launch asked for
  std::vector<Cell> cells;
  std::array<std::vector<AsyncCopy>, kMaxThreads> copies;
  std::array<std::uint32_t, kMaxThreads> fences{};
};

SharedMemory& shared = *new SharedMemory;

std::span<std::byte> thread_local_storage() {
  std::span<std::byte> storage;
  const auto read_first_module = [](dl_phdr_info* module, std::size_t /*size*/, void* result) {
    for (const auto& segment : std::span(module->dlpi_phdr, module->dlpi_phnum)) {
      if (segment.p_type != PT_TLS) continue;
      *static_cast<std::span<std::byte>*>(result) = {static_cast<std::byte*>(module->dlpi_tls_data),
                                                     segment.p_memsz};
    }
    return 1;
  };
  dl_iterate_phdr(read_first_module, &storage);
  return storage;
}

std::size_t offset_in(std::span<std::byte> range, const void* address) {
  return reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(range.data());
}

bool by_another_warp(Moment other) {
  return other.phase == running.phase &&
         (other.thread & ~kOtherLanesToo) / kWarpSize != running.thread / kWarpSize;
}

bool concurrent(Moment other) {
  return other.phase == running.phase && other.thread != running.thread &&
         (by_another_warp(other) || other.warp_phase == running.warp_phase);
}

void require_barrier(Moment other, const char* did, Access access, const void* code) {
  if (!concurrent(other)) [[likely]] {
    return;
  }
  fault(
      fmt::format("race in shared memory: the code at {} {} what another thread {}, with no "
                  "barrier between them",
                  code_location(code), access == Access::read ? "reads" : "writes", did));
}

bool aligned(const void* address, int bytes) {
  return reinterpret_cast<std::uintptr_t>(address) % bytes == 0;
}

}  // namespace

void poison_shared_memory(std::size_t dynamic_bytes) {
  if (shared.all.empty()) {
    shared.all = thread_local_storage();
    shared.cells.resize(shared.all.size() / kCellBytes + 1);
  }
  shared.unused = std::span(cuda::dynamic_shared_memory).subspan(dynamic_bytes);
  const std::size_t before = offset_in(shared.all, shared.unused.data());
  const std::span<std::byte> after = shared.all.subspan(before + shared.unused.size());
  std::memset(shared.all.data(), kPoison, before);
  std::memset(after.data(), kPoison, after.size());
}

bool touch_shared(const void* data, std::size_t bytes, Access access, const void* code) {
  const std::size_t offset = offset_in(shared.all, data);
  if (offset >= shared.all.size()) return false;
  require(offset + bytes <= shared.all.size() &&
              offset_in(shared.unused, data) + bytes - 1 >= shared.unused.size(),
          "an access to shared memory is out of bounds");
  for (Cell& cell : std::span(shared.cells).subspan(offset / kCellBytes, bytes / kCellBytes)) {
    require_barrier(cell.write, "wrote", access, code);
    if (access == Access::write) {
      require_barrier(cell.read, "read", access, code);
      cell.write = running;
      cell.writer_fences = shared.fences[running.thread];
    } else if (concurrent(cell.read)) {
      cell.read.thread |= by_another_warp(cell.read) ? kOtherWarpsToo : kOtherLanesToo;
    } else {
      cell.read = running;
    }
  }
  return true;
}

// A pass serves 128 bytes: the whole warp, or a half or a quarter of it for wide accesses. Lanes
// that want the same word share it; different words in one bank take a pass each.
void count_bank_conflicts(const Lanes<void>& addresses, int bytes) {
  const int width = std::max(bytes, kBankBytes);
  const int lanes_per_pass = kBanks * kBankBytes / width;
  int conflicts = 0;
  for (auto first = addresses.begin(); first != addresses.end(); first += lanes_per_pass) {
    std::array<int, kBanks> wanted{};
    std::array<std::uintptr_t, kWarpSize> seen;
    auto seen_end = seen.begin();
    for (const void* address : std::span(first, lanes_per_pass)) {
      const std::uintptr_t unit = reinterpret_cast<std::uintptr_t>(address) / width;
      if (address == nullptr) continue;
      int& in_bank = wanted[unit % lanes_per_pass];
      if (in_bank > 0 && std::find(seen.begin(), seen_end, unit) != seen_end) continue;
      *seen_end++ = unit;
      ++in_bank;
    }
    conflicts += std::max(std::ranges::max(wanted) - 1, 0);
  }
  count(&Counters::shared_accesses);
  if (conflicts > 0) count(&Counters::bank_conflicts, conflicts);
}

void async_copy(void* shared_address, const void* global, int bytes, int source_bytes) {
  require((bytes == 4 || bytes == 8 || bytes == 16) && source_bytes >= 0 && source_bytes <= bytes,
          "cp.async cannot copy {} of {} bytes", source_bytes, bytes);
  require(aligned(shared_address, bytes) && aligned(global, bytes), "cp.async is misaligned");
  require(touch_shared(shared_address, bytes, Access::write, __builtin_return_address(0)),
          "the target of cp.async is not shared memory");
  require(source_bytes == 0 || touch(global, source_bytes, Access::read),
          "the source of cp.async is not device memory");
  std::memset(shared_address, kPoison, bytes);
  shared.copies[running.thread].push_back({shared_address, global, bytes, source_bytes});
}

void async_commit() {
  for (AsyncCopy& copy : shared.copies[running.thread]) ++copy.age;
}

void async_wait(int groups_left) {
  std::vector<AsyncCopy>& copies = shared.copies[running.thread];
  auto copy = copies.begin();
  for (; copy != copies.end() && copy->age > groups_left; ++copy) {
    touch_shared(copy->shared, copy->bytes, Access::write, __builtin_return_address(0));
    std::memset(copy->shared, 0, copy->bytes);
    std::memcpy(copy->shared, copy->global, copy->source_bytes);
  }
  copies.erase(copies.begin(), copy);
}

// A GPU's dynamic shared memory need not start on a boundary either.
std::uint32_t shared_address(const void* pointer) {
  const std::size_t offset = offset_in(cuda::dynamic_shared_memory, pointer);
  require(offset < kMaxSharedBytes, "only dynamic shared memory has addresses");
  return reinterpret_cast<std::uintptr_t>(cuda::dynamic_shared_memory) % kLargestAlignment + offset;
}

void publish_shared_writes() { ++shared.fences[running.thread]; }

void read_published(std::uint32_t address, void* to, std::size_t bytes) {
  const std::byte* from =
      cuda::dynamic_shared_memory + address - shared_address(cuda::dynamic_shared_memory);
  require(touch_shared(from, bytes, Access::read, __builtin_return_address(0)),
          "a wgmma's descriptor points outside shared memory");
  const Cell& cell = shared.cells[offset_in(shared.all, from) / kCellBytes];
  require(shared.fences[cell.write.thread] > cell.writer_fences,
          "a wgmma reads shared memory whose writer has not run fence.proxy.async");
  std::memcpy(to, from, bytes);
}

void drop_async_copies() { shared.copies[running.thread].clear(); }

}  // namespace stagecraft::emulator
