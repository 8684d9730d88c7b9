#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

// What a tokenizer's files say, whichever files they are.
namespace stagecraft::tokenizer {

inline constexpr std::int64_t kMostTokens = 1 << 24;

// Tokens are spelled as in the files, where each byte stands as a printable character.
struct BpeDefinition {
  std::vector<std::pair<std::string, std::int32_t>> vocab;
  std::vector<std::pair<std::string, std::string>> merges;  // the first has priority
  std::optional<std::string> unknown;  // for a byte with no token; otherwise that is dropped
  bool fuse_unknown = false;
  bool ignore_merges = false;  // a word in the vocabulary is its token, whatever the merges make
};

// Text that is one token wherever it stands.
struct AddedToken {
  std::string content;
  std::optional<std::int32_t> id;  // as the file states it
  bool strips_left = false;        // of white space
  bool strips_right = false;
  bool normalized = false;  // such tokens are looked for after the others
};

// One step of the pre-tokenizer, which splits each piece that the step before it made.
struct SplitStep {
  std::string pattern;  // in Oniguruma's syntax; empty for no split
  bool keeps_matches = true;
  bool keeps_gaps = true;
  bool adds_space = false;  // first, to a piece that does not start with one
};

struct Definition {
  BpeDefinition bpe;
  std::vector<AddedToken> added;
  std::vector<SplitStep> steps;
  std::vector<std::int32_t> prefix;
  std::vector<std::int32_t> suffix;
  std::optional<std::string> begin_token;
  std::optional<std::string> end_token;
  bool adds_begin = false;         // to the prefix
  bool adds_end = false;           // to the suffix
  bool is_bare_byte_level = true;  // the pre-tokenizer is ByteLevel, and in no Sequence
  std::vector<std::string> notices;
};

// Throws std::invalid_argument for a damaged file, and for a setting that would give other ids.
Definition read_definition(const std::string& path);

}  // namespace stagecraft::tokenizer
