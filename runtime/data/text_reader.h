#pragma once

#include <cstdint>
#include <cstdio>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "scheduler/files/text.h"

namespace stagecraft {

// A stretch of a file, in valid UTF-8.
struct TextPiece {
  std::string text;
  std::int64_t line = 1;        // the line in which the piece starts
  std::int64_t bytes_read = 0;  // from the file, since the last piece
  bool is_first = false;
  bool is_last = false;
};

// Reads a file or a pipe once, in pieces. Bad input throws std::invalid_argument.
class TextReader {
 public:
  // Returns the last offset at which a piece may end in the text read so far, or 0 to read more.
  using LastCut = std::function<std::size_t(std::string_view)>;

  // The path "-" is standard input.
  TextReader(std::string path, std::size_t block_bytes);

  // There is at least one piece, though it may be empty.
  std::optional<TextPiece> next(const LastCut& last_cut);

 private:
  std::size_t read_block();

  std::string path_;
  std::size_t block_bytes_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  TextDecoder decoder_;
  std::string text_;  // read, and not yet handed out
  std::int64_t line_ = 1;
  bool started_ = false;
  bool ended_ = false;
};

}  // namespace stagecraft
