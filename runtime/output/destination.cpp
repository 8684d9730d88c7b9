#include "runtime/output/destination.h"

#include <fmt/core.h>

#include <charconv>

namespace stagecraft {
namespace {

namespace fs = std::filesystem;

std::optional<int> descriptor_named(const fs::path& path) {
  std::error_code ignored;
  if (!equivalent(path.parent_path(), "/proc/self/fd", ignored)) return std::nullopt;
  const std::string name = path.filename();
  int number = -1;
  std::from_chars(name.data(), name.data() + name.size(), number);
  return number;
}

}  // namespace

Destination::Destination(const fs::path& name) : path(absolute(name)) {
  constexpr int kMostLinks = 40;  // as in Linux
  for (int links = 0; !(descriptor = descriptor_named(path)) && is_symlink(path); ++links) {
    if (links == kMostLinks) {
      throw fs::filesystem_error("cannot follow", name,
                                 std::make_error_code(std::errc::too_many_symbolic_link_levels));
    }
    path = path.parent_path() / read_symlink(path);
  }
  if (descriptor) return;
  path = weakly_canonical(path);
  if (!path.has_filename()) path = path.parent_path();
}

bool Destination::is_stream() const {
  return descriptor || is_fifo(path) || is_character_file(path);
}

fs::path free_name_beside(const fs::path& path) {
  for (int number = 1;; ++number) {
    fs::path name = fmt::format("{}.{}", path.string(), number);
    if (!exists(symlink_status(name))) return name;
  }
}

fs::path set_aside(const fs::path& path) {
  fs::path aside = free_name_beside(path);
  fs::rename(path, aside);
  return aside;
}

}  // namespace stagecraft
