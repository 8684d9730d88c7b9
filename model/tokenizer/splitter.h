#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "model/tokenizer/definition.h"
#include "model/tokenizer/pattern.h"

namespace stagecraft::tokenizer {

inline constexpr const char* kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
inline constexpr const char* kLlama3Pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|)"
    R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
inline constexpr const char* kDigitPattern = R"(\p{N})";
inline constexpr const char* kDigitsPattern = R"(\p{N}+)";

// The pre-tokenizer. It splits text into words, and no token spans two words.
class Splitter {
 public:
  using Visit = std::function<void(std::string_view word)>;

  explicit Splitter(const std::vector<SplitStep>& steps);

  void split(std::string_view text, const Visit& visit) const { split(0, text, visit); }

  // The next place after `from` where the text can be cut without changing its words: each side,
  // split alone, gives the same words as it does in the whole text. Such places are known only for
  // the patterns above.
  std::optional<std::size_t> next_cut(std::string_view text, std::size_t from) const;

 private:
  struct Step {
    SplitStep settings;
    std::optional<Pattern> pattern;
  };

  void split(std::size_t index, std::string_view piece, const Visit& visit) const;

  std::vector<Step> steps_;
  std::optional<Pattern> before_cut_;
};

}  // namespace stagecraft::tokenizer
