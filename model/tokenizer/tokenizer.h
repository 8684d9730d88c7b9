#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace stagecraft {

// Hashes of the text that each id stands for. Token files store them, so that a file from another
// tokenizer can be recognised.
struct TokenizerDigest {
  std::uint64_t vocabulary = 0;  // of the BPE vocabulary, without added tokens
  std::uint64_t all = 0;         // of the first `size` tokens, added ones included
  std::int32_t size = 0;

  bool operator==(const TokenizerDigest&) const = default;
};

// A byte-level BPE tokenizer that gives the same ids as Hugging Face's `tokenizers`. Any number of
// threads may use one at once, and copies share their tables. Bad input throws
// std::invalid_argument.
class Tokenizer {
 public:
  using Ids = std::vector<std::int32_t>;

  // `path` is a tokenizer.json, or a folder that has either that file or vocab.json and merges.txt.
  explicit Tokenizer(const std::string& path);

  // The largest id, plus one.
  std::int64_t size() const;
  // The digest's `all` and `size` cover at most the first `most_tokens` tokens.
  TokenizerDigest digest(std::int64_t most_tokens) const;
  std::optional<std::int32_t> id_of(std::string_view token) const;
  std::optional<std::int32_t> begin_of_text() const;
  std::optional<std::int32_t> end_of_text() const;

  // Notes on settings that the tokenizer's files disagree about, and that versions of transformers
  // therefore read differently.
  const std::vector<std::string>& notices() const;

  // Encodes a whole UTF-8 document, as prefix(), the text's own ids, and suffix().
  Ids encode(std::string_view text) const;
  // The tokens' bytes, which may begin or end inside a character. An id with no token gives none.
  std::string decode(std::span<const std::int32_t> ids) const;

  // The ids that go before and after every document, such as Llama 3's <|begin_of_text|>.
  const Ids& prefix() const;
  const Ids& suffix() const;
  // Appends the text's own ids. It must be valid UTF-8, and is not checked.
  void append_ids(std::string_view text, Ids& ids) const;
  // A place near the end of the text where it can be cut: whatever text follows, encoding the two
  // sides separately gives the same ids as encoding them together. Returns 0 if no such place is
  // known. The text must be valid UTF-8.
  std::size_t last_cut(std::string_view text) const;

 private:
  struct Parts;
  std::shared_ptr<const Parts> parts_;
};

// The files of the tokenizer at this path, settings included. Empty if there is none.
std::vector<std::string> tokenizer_files(const std::string& path);

}  // namespace stagecraft
