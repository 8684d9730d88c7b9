#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "runtime/output/output_file.h"

namespace stagecraft {

// A run's metrics, which grow by a line for each step. No whole line that the file held is lost:
// if any has no place in this run, the old file is set aside as PATH.1, PATH.2 and so on.
class MetricsFile {
 public:
  // The file, or its absence, stays as it is until the first line.
  explicit MetricsFile(std::string path) : path_(std::move(path)) {}

  // A resumed run calls this before its first line, to keep the file's lines up to this step.
  void resume_after(std::int64_t step) { resumed_step_ = step; }

  // Returns a notice if it set the old file aside. A failure throws std::runtime_error.
  std::optional<std::string> write(std::string_view line);

 private:
  std::optional<std::string> make_way(const std::filesystem::path& path) const;

  std::string path_;
  std::int64_t resumed_step_ = 0;
  std::optional<OutputFile> file_;
};

}  // namespace stagecraft
