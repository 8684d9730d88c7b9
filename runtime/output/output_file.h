#pragma once

#include <cstdio>
#include <memory>
#include <string>
#include <string_view>

#include "runtime/output/destination.h"

// Writes to the paths that check_outputs has passed. A failure throws std::runtime_error.
namespace stagecraft {

// Writes a draft beside the file, and renames it: the path holds the old contents or all of the
// new. A link stays a link, and the file keeps its permissions. A stream is written in place.
void write_output(const std::string& path, std::string_view contents);

// Renames a finished draft to the file that `path` leads to, whose permissions it takes. The draft
// must be on that file's file system.
void replace_output(const std::string& path, const std::filesystem::path& draft);

// A file or a stream that is open for writing.
class OutputFile {
 public:
  // `name` is how error messages refer to the file. `mode` is that of fopen, and by default
  // appends.
  OutputFile(const Destination& destination, std::string name, const char* mode = "ae");

  // Writes, and flushes.
  void write(std::string_view text);
  void rewind() { check(std::fseek(file_.get(), 0, SEEK_SET) == 0); }
  // Returns once what was written is on the disk.
  void sync();

 private:
  void check(bool succeeded) const;

  std::string name_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
};

// The error for any output that could not be written.
[[noreturn]] void fail_to_write(const std::string& name, std::error_code why);

}  // namespace stagecraft
