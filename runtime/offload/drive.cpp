#include "runtime/offload/drive.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <utility>

#include "runtime/units.h"
#include "scheduler/lowering/offload/request.h"

namespace stagecraft {
namespace {

int open_nameless(const std::string& folder) {
  int descriptor = open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
  if (descriptor >= 0) {
    // cuFile checks a descriptor's flags, and takes only plain ones.
    const int plain = open(fmt::format("/proc/self/fd/{}", descriptor).c_str(), O_RDWR | O_CLOEXEC);
    if (plain >= 0) close(std::exchange(descriptor, plain));
  } else if (errno == EOPNOTSUPP || errno == EISDIR) {  // as on NFS
    std::string path = folder + "/stagecraft-XXXXXX";
    descriptor = mkostemp(path.data(), O_CLOEXEC);
    if (descriptor >= 0) unlink(path.c_str());
  }
  if (descriptor >= 0) return descriptor;
  throw std::invalid_argument(fmt::format(
      "the offload folder '{}' cannot hold a file: {}; give --offload-dir a folder that "
      "every rank can write to",
      folder, std::strerror(errno)));
}

}  // namespace

Drive::Drive(std::string folder)
    : folder_(std::move(folder)),
      descriptor_(open_nameless(folder_)),
      bypasses_cache_(fcntl(descriptor_, F_SETFL, O_DIRECT) == 0) {}

Drive::~Drive() {
  direct_.reset();
  close(descriptor_);
}

std::string Drive::try_direct_access(Device& device) {
  if (!bypasses_cache_) return "the file system refuses O_DIRECT";
  DirectAccess access = device.open_direct(descriptor_);
  if (!access.file) return access.why_none;
  direct_ = std::move(access.file);
  // cuFile finds out only now whether the drive can reach this GPU.
  const Buffer page = device.allocate(kPageBytes, Memory::device);
  try {
    write(page.get(), kPageBytes, 0);
    read(page.get(), kPageBytes, 0);
  } catch (const std::runtime_error& error) {
    direct_.reset();
    return fmt::format("a trial failed ({})", error.what());
  }
  return {};
}

bool Drive::lies_in_memory() const {
  struct statfs system {};
  return fstatfs(descriptor_, &system) == 0 &&
         (system.f_type == TMPFS_MAGIC || system.f_type == RAMFS_MAGIC);
}

void Drive::reserve(std::int64_t bytes) {
  if (bytes == 0) return;
  const auto result = TEMP_FAILURE_RETRY(fallocate(descriptor_, 0, 0, bytes));
  if (result == 0 || errno == EOPNOTSUPP) return;  // a full disk then shows at a write
  throw std::runtime_error(
      fmt::format("offload needs {} in '{}', but cannot have it: {}; free some space, or give "
                  "another --offload-dir",
                  format_bytes(bytes), folder_, std::strerror(errno)));
}

template <typename Move>
void Drive::move_all(const char* verb, std::int64_t bytes, const Move& move) const {
  for (std::int64_t done = 0; done < bytes;) {
    const std::int64_t moved = TEMP_FAILURE_RETRY(move(done));
    if (moved <= 0) {
      throw std::runtime_error(fmt::format(
          "offload could {} only {} of {} bytes in '{}': {}; check that disk and its free space, "
          "or give another --offload-dir",
          verb, done, bytes, folder_, moved < 0 ? std::strerror(errno) : "the file ends there"));
    }
    done += moved;
  }
}

void Drive::write(const std::byte* from, std::int64_t bytes, std::int64_t offset) {
  move_all("write", bytes,
           [&](std::int64_t done) { return write_some(from + done, bytes - done, offset + done); });
}

void Drive::read(std::byte* to, std::int64_t bytes, std::int64_t offset) {
  move_all("read", bytes,
           [&](std::int64_t done) { return read_some(to + done, bytes - done, offset + done); });
}

std::int64_t Drive::write_some(const std::byte* from, std::int64_t bytes, std::int64_t offset) {
  return direct_ ? direct_->write(from, bytes, offset) : pwrite(descriptor_, from, bytes, offset);
}

std::int64_t Drive::read_some(std::byte* to, std::int64_t bytes, std::int64_t offset) {
  return direct_ ? direct_->read(to, bytes, offset) : pread(descriptor_, to, bytes, offset);
}

}  // namespace stagecraft
