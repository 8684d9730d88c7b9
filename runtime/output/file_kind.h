#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace stagecraft {

// What a command can write. The last three are folders.
enum class FileKind : std::uint8_t {
  table,
  picture,
  comparison,
  curve,
  bench,
  profile,
  milp,
  metrics,
  trace,
  logits,
  tokens,
  run,
  exported_model,
  plan_cache,
};

inline bool is_folder(FileKind kind) { return kind >= FileKind::run; }

// For messages: "a schedule table".
std::string_view name_of(FileKind kind);

// Whether a regular file starts as those of this kind do, even if it was cut short. Throws
// std::invalid_argument if it cannot be read.
bool is_of_kind(const std::string& path, FileKind kind);

}  // namespace stagecraft
