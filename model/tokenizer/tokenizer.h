#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace stagecraft {

// Hashes of which text each id stands for. Token files store them.
struct TokenizerDigest {
  std::uint64_t vocabulary = 0;  // of the tokens that merges make
  std::uint64_t all = 0;         // of the first `size` tokens, added ones included
  std::int32_t size = 0;

  bool operator==(const TokenizerDigest&) const = default;
};

// Byte-level BPE, with the ids of Hugging Face's `tokenizers`. Any number of threads may use one at
// once, and copies share their tables. Bad input throws std::invalid_argument.
class Tokenizer {
 public:
  using Ids = std::vector<std::int32_t>;

  // From a tokenizer.json, or from a folder with that or with vocab.json and merges.txt.
  explicit Tokenizer(const std::string& path);

  // The largest id, plus one.
  std::int64_t size() const;
  // Of at most `most_tokens` tokens.
  TokenizerDigest digest(std::int64_t most_tokens) const;
  std::optional<std::int32_t> id_of(std::string_view token) const;
  std::optional<std::int32_t> begin_of_text() const;
  std::optional<std::int32_t> end_of_text() const;

  // Where the files disagree, so that the versions of transformers read them differently.
  const std::vector<std::string>& notices() const;

  // A whole document in UTF-8: `prefix`, its own ids, and `suffix`.
  Ids encode(std::string_view text) const;
  // The tokens' bytes, which may begin or end inside a character. An id with no token gives none.
  std::string decode(std::span<const std::int32_t> ids) const;

  // What stands around every document, such as Llama 3's <|begin_of_text|>.
  const Ids& prefix() const;
  const Ids& suffix() const;
  // Appends the text's own ids. It must be valid UTF-8, and is not checked.
  void append_ids(std::string_view text, Ids& ids) const;
  // A place near the end of some valid UTF-8 such that, whatever follows it, the two sides have the
  // same ids apart as together. 0 if none is known.
  std::size_t last_cut(std::string_view text) const;

 private:
  struct Parts;
  std::shared_ptr<const Parts> parts_;
};

// The files of the tokenizer at this path, settings included. Empty if there is none.
std::vector<std::string> tokenizer_files(const std::string& path);

}  // namespace stagecraft
