#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "runtime/data/token_formats.h"
#include "runtime/data/watched_file.h"

namespace stagecraft {

// Tokens in a file, read in place, or in memory.
class TokenFile {
 public:
  TokenFile(MappedFile file, TokenLayout layout, std::int64_t vocab);
  // From `append_tokens`, and already checked against the vocabulary.
  TokenFile(std::string bytes, TokenLayout layout);

  std::int64_t size() const { return (std::ssize(bytes()) - layout_.offset) / layout_.width; }
  const std::string& format() const { return layout_.format; }
  // Throws std::invalid_argument for a token outside the vocabulary, and std::runtime_error if the
  // file has changed.
  void read(std::int64_t first, std::span<std::int32_t> out) const;

 private:
  std::string_view bytes() const { return file_ ? file_->file().bytes() : held_; }
  // Returns the largest, with a negative one as a huge one.
  std::uint64_t widen(std::int64_t first, std::span<std::int32_t> out) const;

  std::optional<WatchedFile> file_;
  std::string held_;
  TokenLayout layout_;
  std::uint64_t vocab_ = 0;
};

}  // namespace stagecraft
