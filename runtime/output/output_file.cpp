#include "runtime/output/output_file.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <random>
#include <stdexcept>

namespace stagecraft {
namespace {

namespace fs = std::filesystem;

void copy_permissions(const fs::path& from, const fs::path& to) {
  std::error_code ignored;  // some file systems have no permissions
  if (exists(from)) permissions(to, status(from).permissions(), ignored);
}

}  // namespace

void fail_to_write(const std::string& name, std::error_code why) {
  throw std::runtime_error(fmt::format("cannot write '{}': {}; {}", name, why.message(),
                                       why == std::errc::broken_pipe
                                           ? "keep its reader running, or write to a file"
                                           : "make room there, or choose another path"));
}

void write_output(const std::string& path, std::string_view contents) {
  try {
    const Destination destination(path);
    if (destination.is_stream()) return OutputFile(destination, path).write(contents);
    const fs::path draft = destination.path.parent_path() /
                           fmt::format(".stagecraft-output-{:08x}", std::random_device()());
    // Removes the draft, unless it has been renamed.
    const std::unique_ptr<const char, int (*)(const char*)> remover(draft.c_str(), unlink);
    OutputFile file(Destination{draft}, path);
    copy_permissions(destination.path, draft);  // before it holds anything private
    file.write(contents);
    file.sync();
    replace_output(path, draft);
  } catch (const fs::filesystem_error& error) {
    fail_to_write(path, error.code());
  }
}

void replace_output(const std::string& path, const fs::path& draft) {
  try {
    const fs::path target = Destination(path).path;
    copy_permissions(target, draft);
    fs::rename(draft, target);
  } catch (const fs::filesystem_error& error) {
    fail_to_write(path, error.code());
  }
}

// A descriptor is shared and not opened anew, so that what the command prints there stays in order.
OutputFile::OutputFile(const Destination& destination, std::string name, const char* mode)
    : name_(std::move(name)),
      file_(destination.descriptor ? fdopen(dup(*destination.descriptor), "w")
                                   : std::fopen(destination.path.c_str(), mode),
            std::fclose) {
  check(file_ != nullptr);
}

void OutputFile::write(std::string_view text) {
  check(std::fwrite(text.data(), 1, text.size(), file_.get()) == text.size());
  check(std::fflush(file_.get()) == 0);
}

void OutputFile::sync() { check(fsync(fileno(file_.get())) == 0); }

void OutputFile::check(bool succeeded) const {
  if (!succeeded) fail_to_write(name_, {errno, std::generic_category()});
}

}  // namespace stagecraft
