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

// A file or a stream that is open for appending.
class OutputFile {
 public:
  // `name` is how error messages refer to the file.
  OutputFile(const Destination& destination, std::string name);

  // Appends, and flushes.
  void write(std::string_view text);
  // Returns once what was written is on the disk.
  void sync();

 private:
  struct Closer {
    void operator()(std::FILE* file) const { std::fclose(file); }
  };

  std::string name_;
  std::unique_ptr<std::FILE, Closer> file_;
};

// The error for any output that could not be written.
[[noreturn]] void fail_to_write(const std::string& name, std::error_code why);

}  // namespace stagecraft
