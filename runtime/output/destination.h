#pragma once

#include <filesystem>
#include <optional>

namespace stagecraft {

// Where a write to a path ends up.
struct Destination {
  // Throws std::filesystem::filesystem_error for a loop of links, or a folder that we may not
  // search.
  explicit Destination(const std::filesystem::path& name);

  // A pipe, a device or an open descriptor, which is written in place and holds nothing to lose.
  bool is_stream() const;

  std::filesystem::path path;     // absolute, with all links resolved, even dangling ones
  std::optional<int> descriptor;  // of this process, for a name such as /dev/stdout or /dev/fd/3
};

// The first of PATH.1, PATH.2 and so on that names nothing.
std::filesystem::path free_name_beside(const std::filesystem::path& path);
// Renames a file to its `free_name_beside`, and returns the new name.
std::filesystem::path set_aside(const std::filesystem::path& path);

}  // namespace stagecraft
