#include "runtime/checkpoint/durable_file.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <stdexcept>

namespace stagecraft {
namespace {

[[noreturn]] void fail(const std::filesystem::path& path) {
  throw std::runtime_error(
      fmt::format("cannot write '{}': {}", path.string(), std::strerror(errno)));
}

}  // namespace

Descriptor::Descriptor(const std::filesystem::path& path, int flags)
    : path_(path), descriptor_(open(path.c_str(), flags | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) fail(path);
}

Descriptor::~Descriptor() { close(descriptor_); }

void Descriptor::write(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) fail(path_);
    if (written > 0) bytes.remove_prefix(written);
  }
}

void Descriptor::sync() const {
  if (fsync(descriptor_) != 0) fail(path_);
}

void write_durably(const std::filesystem::path& path,
                   std::initializer_list<std::string_view> parts) {
  const Descriptor file(path, O_WRONLY | O_CREAT | O_TRUNC);
  for (const std::string_view part : parts) file.write(part);
  file.sync();
}

void sync_folder(const std::filesystem::path& path) {
  // Some file systems have no such thing, and say EINVAL.
  if (fsync(Descriptor(path, O_RDONLY | O_DIRECTORY).get()) != 0 && errno != EINVAL) fail(path);
}

}  // namespace stagecraft
