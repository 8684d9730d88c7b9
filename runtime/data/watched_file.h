#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>

#include "model/files/mapped_file.h"

namespace stagecraft {

// A mapped file that is read for as long as a run lasts, and must not change meanwhile.
class WatchedFile {
 public:
  explicit WatchedFile(MappedFile file);

  const MappedFile& file() const { return file_; }

  // Calls `use` with the file's bytes. Throws std::runtime_error if the file has been cut,
  // rewritten or replaced, in which case `use` may have been abandoned midway: it must own nothing.
  void read(const std::function<void(std::string_view)>& use) const;

 private:
  using Version = std::array<std::int64_t, 4>;  // size, inode, and the time of the last write

  // Returns nothing if the path is gone. The mapping keeps a file that was moved or deleted.
  std::optional<Version> version() const;

  MappedFile file_;
  std::optional<Version> first_version_;
};

}  // namespace stagecraft
