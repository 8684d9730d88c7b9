#pragma once

#include <algorithm>
#include <cctype>
#include <string>
#include <string_view>

namespace stagecraft {

// Quotes a word for a POSIX shell, unless it needs no quotes.
inline std::string shell_word(const std::string& word) {
  const auto plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("-_./,=:+").find(letter) != std::string::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, plain)) return word;
  std::string quoted = "'";
  for (const char letter : word) quoted += letter == '\'' ? "'\\''" : std::string(1, letter);
  return quoted + "'";
}

}  // namespace stagecraft
