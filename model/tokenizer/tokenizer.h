#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "model/tokenizer/added_tokens.h"
#include "model/tokenizer/bpe.h"
#include "model/tokenizer/splitter.h"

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
// threads may use one at once. Bad input throws std::invalid_argument.
class Tokenizer {
 public:
  using Ids = std::vector<std::int32_t>;

  // `path` is a tokenizer.json, or a folder that has either that file or vocab.json and merges.txt.
  explicit Tokenizer(const std::string& path) : Tokenizer(tokenizer::read_definition(path), path) {}

  // The largest id, plus one.
  std::int64_t size() const { return std::ssize(bytes_); }
  // The digest's `all` and `size` cover at most the first `most_tokens` tokens.
  TokenizerDigest digest(std::int64_t most_tokens) const;
  std::optional<std::int32_t> id_of(std::string_view token) const;
  std::optional<std::int32_t> begin_of_text() const { return begin_; }
  std::optional<std::int32_t> end_of_text() const { return end_; }

  // Notes on settings that the tokenizer's files disagree about, and that versions of transformers
  // therefore read differently.
  const std::vector<std::string>& notices() const { return notices_; }

  // Encodes a whole UTF-8 document, as prefix(), the text's own ids, and suffix().
  Ids encode(std::string_view text) const;
  // The tokens' bytes, which may begin or end inside a character. An id with no token gives none.
  std::string decode(std::span<const std::int32_t> ids) const;

  // The ids that go before and after every document, such as Llama 3's <|begin_of_text|>.
  const Ids& prefix() const { return prefix_; }
  const Ids& suffix() const { return suffix_; }
  // Appends the text's own ids. It must be valid UTF-8, and is not checked.
  void append_ids(std::string_view text, Ids& ids) const;
  // A place near the end of the text where it can be cut: whatever text follows, encoding the two
  // sides separately gives the same ids as encoding them together. Returns 0 if no such place is
  // known. The text must be valid UTF-8.
  std::size_t last_cut(std::string_view text) const;

 private:
  Tokenizer(tokenizer::Definition definition, const std::string& path);
  void add_tokens(tokenizer::Definition& definition);

  tokenizer::Bpe bpe_;
  tokenizer::Splitter splitter_;
  tokenizer::AddedTokens raw_tokens_;
  tokenizer::AddedTokens normalized_tokens_;
  std::map<std::string, std::int32_t, std::less<>> added_ids_;
  std::vector<std::string> bytes_;  // by id
  std::optional<std::int32_t> begin_;
  std::optional<std::int32_t> end_;
  Ids prefix_;
  Ids suffix_;
  std::vector<std::string> notices_;
};

// Returns nothing for a tokenizer that is damaged, or of a kind that is not supported.
std::optional<Tokenizer> readable_tokenizer(const std::string& path);

// The files of the tokenizer at this path, settings included. Empty if there is none.
std::vector<std::string> tokenizer_files(const std::string& path);

}  // namespace stagecraft
