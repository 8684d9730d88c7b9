#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

// A tokenizer as its files define it, from either tokenizer.json or vocab.json and merges.txt.
namespace stagecraft::tokenizer {

inline constexpr std::int64_t kMostTokens = 1 << 24;

// Tokens are spelled as in the files, where each byte stands as a printable character.
struct BpeDefinition {
  std::vector<std::pair<std::string, std::int32_t>> vocab;
  std::vector<std::pair<std::string, std::string>> merges;  // the first has priority
  std::optional<std::string> unknown;  // stands for a byte with no token, which is else dropped
  bool fuse_unknown = false;
  bool ignore_merges = false;  // a word in the vocabulary is its token, whatever the merges make
};

// Text that is one token wherever it stands.
struct AddedToken {
  std::string content;
  std::optional<std::int32_t> id;  // as the file states it
  bool strips_left = false;        // takes the white space on that side with it
  bool strips_right = false;
  bool normalized = false;  // such tokens are looked for after the others
};

// One step of the pre-tokenizer, which splits each piece that the step before it made.
struct SplitStep {
  std::string pattern;  // in Oniguruma's syntax; empty for no split
  bool keeps_matches = true;
  bool keeps_gaps = true;
  bool adds_space = false;  // prepends a space to a piece that starts with none
};

struct Definition {
  BpeDefinition bpe;
  std::vector<AddedToken> added;
  std::vector<SplitStep> steps;
  std::vector<std::int32_t> prefix;  // the ids that go before each text
  std::vector<std::int32_t> suffix;  // and after it
  std::optional<std::string> begin_token;
  std::optional<std::string> end_token;
  bool adds_begin = false;         // whether begin_token joins the prefix
  bool adds_end = false;           // whether end_token joins the suffix
  bool is_bare_byte_level = true;  // the pre-tokenizer is ByteLevel, and in no Sequence
  std::vector<std::string> notices;
};

// Throws std::invalid_argument for a damaged file, and for a setting that would give other ids.
Definition read_definition(const std::string& path);

}  // namespace stagecraft::tokenizer
