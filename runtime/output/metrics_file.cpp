#include "runtime/output/metrics_file.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "model/files/mapped_file.h"

namespace stagecraft {
namespace {

namespace fs = std::filesystem;

// Returns the whole lines up to and including `step`. Returns none if the lines end earlier,
// because they are then from another run. Only the step's own line may be missing: a run saves a
// checkpoint when writing that line fails.
std::string_view lines_through(std::string_view text, std::int64_t step) {
  std::size_t bytes = 0;
  std::int64_t last = 0;
  for (std::size_t end = text.find('\n'); end != std::string_view::npos;
       end = text.find('\n', bytes)) {
    const auto json = nlohmann::json::parse(text.substr(bytes, end - bytes), nullptr,
                                            /*allow_exceptions=*/false);
    if (json.contains("step") && json["step"].is_number_integer()) {
      if (json["step"] > step) break;
      last = json["step"];
    }
    bytes = end + 1;
  }
  return text.substr(0, last >= step - 1 ? bytes : 0);
}

}  // namespace

std::optional<std::string> MetricsFile::write(std::string_view line) {
  std::optional<std::string> notice;
  if (!file_) {
    try {
      const Destination destination(path_);
      if (!destination.is_stream() && exists(destination.path)) notice = make_way(destination.path);
      file_.emplace(destination, path_);
    } catch (const fs::filesystem_error& error) {
      fail_to_write(path_, error.code());
    }
  }
  file_->write(line);
  return notice;
}

std::optional<std::string> MetricsFile::make_way(const fs::path& path) const {
  const MappedFile old(path);
  const std::string_view kept = resumed_step_ > 0 ? lines_through(old.bytes(), resumed_step_) : "";
  if (old.size() == 0) return std::nullopt;
  if (!kept.empty() && old.bytes().find('\n', kept.size()) == std::string_view::npos) {
    resize_file(path, kept.size());  // a kill may have left a part of a line
    return std::nullopt;
  }
  if (kept.empty()) {
    return fmt::format("'{}' held earlier metrics, which are now in '{}'", path_,
                       set_aside(path).string());
  }
  // The file stays in its place, so that the next resume finds its lines after a kill at any
  // moment.
  const fs::path aside = free_name_beside(path);
  copy_file(path, aside);
  resize_file(path, kept.size());
  return fmt::format("'{}' went past step {}, and is cut back to it; all that it held is in '{}'",
                     path_, resumed_step_, aside.string());
}

}  // namespace stagecraft
