#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "model/tokenizer/tokenizer.h"

namespace stagecraft {

struct TextPiece;

struct TextOptions {
  std::string tokenizer;        // a path; empty to take each byte as a token
  std::string field = "text";   // of a JSONL record
  std::optional<bool> records;  // whether the files are JSONL; by default their names say
  // The token after every document, or empty for none. By default, the end-of-text token (for
  // bytes, a line feed) follows each record, and nothing follows a text file.
  std::optional<std::string> separator;
  int threads = 1;
  std::size_t block_bytes = 1 << 18;  // bytes that are read at once; at least 4
};

// Turns text and JSONL files into one stream of tokens, in bounded memory and on several threads.
// The tokens depend on neither the block size nor the thread count. Bad input throws
// std::invalid_argument.
class TextEncoder {
 public:
  // Gets the tokens in order, on the caller's thread, with the count of bytes read for them.
  using Sink = std::function<void(std::span<const std::int32_t> ids, std::int64_t bytes)>;

  struct Summary {
    std::int64_t documents = 0;
    std::vector<std::string> notices;
  };

  explicit TextEncoder(TextOptions options);

  std::int64_t vocab() const { return tokenizer_ ? tokenizer_->size() : 256; }
  // Identifies the tokenizer. Returns nothing if each byte is a token.
  std::optional<TokenizerDigest> digest() const;
  Summary encode(const std::vector<std::string>& paths, const Sink& sink) const;

 private:
  using Ids = Tokenizer::Ids;
  struct Encoded;

  bool has_records(const std::string& path) const;
  std::size_t last_cut(const std::string& path, std::string_view text) const;
  Encoded encode_piece(const std::string& path, const TextPiece& piece) const;
  void append_text(std::string_view text, Ids& ids) const;

  TextOptions options_;
  std::optional<Tokenizer> tokenizer_;
  Ids before_;  // the tokens that start each document
  Ids after_file_;
  std::optional<Ids> after_record_;  // nothing if there is no token to separate them
};

// Returns a notice if a plain text file looks like JSONL or has CR line ends, and otherwise empty.
std::string plain_text_notice(std::string_view start, const std::string& path);

}  // namespace stagecraft
