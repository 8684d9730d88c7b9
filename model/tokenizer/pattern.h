#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

struct pcre2_real_code_8;

namespace stagecraft::tokenizer {

// A regular expression from tokenizer.json. Those are written for Oniguruma, and are run here by
// PCRE2.
class Pattern {
 public:
  struct Match {
    std::size_t begin;
    std::size_t end;
  };

  // Throws std::invalid_argument if the two libraries could read the pattern differently, or if it
  // can match the empty string.
  explicit Pattern(std::string_view source);

  // The first match at or after `from`. The text must be valid UTF-8, and `from` the start of a
  // character.
  std::optional<Match> find(std::string_view text, std::size_t from = 0) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
};

// The source of a pattern that matches just this text.
std::string literal_pattern(std::string_view text);

}  // namespace stagecraft::tokenizer
