#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

// JSON Lines: an object on each line, with a document's text in one field. The JSON is Python's,
// which may have NaN, Infinity and unpaired surrogates.
namespace stagecraft {

// Whether a file's name marks it as JSONL. That includes .json, which Megatron's users prefer.
bool names_records(const std::string& path);

struct RecordCounts {
  std::int64_t documents = 0;  // records that have text
  std::int64_t skipped = 0;    // records whose text is null or NaN
  std::int64_t mended = 0;     // records in which half of a surrogate pair became U+FFFD
};

// Calls `visit` with each record's text, from whole lines of `path` that start at `first_line`.
// Blank lines are skipped, and a bad one throws std::invalid_argument.
RecordCounts visit_records(std::string_view lines, const std::string& field,
                           const std::string& path, std::int64_t first_line,
                           const std::function<void(std::string_view)>& visit);

}  // namespace stagecraft
