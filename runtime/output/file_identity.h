#pragma once

#include <fmt/core.h>
#include <sys/stat.h>

#include <string>

namespace stagecraft {

// A key that is equal for all names of one file, including links. For a file that does not exist,
// the key is the path.
inline std::string identity_of(const std::string& path) {
  struct stat status = {};
  if (stat(path.c_str(), &status) != 0) return path;
  return fmt::format("{}:{}", status.st_dev, status.st_ino);
}

}  // namespace stagecraft
