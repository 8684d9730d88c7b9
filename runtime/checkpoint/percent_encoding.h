#pragma once

#include <fmt/core.h>

#include <charconv>
#include <string>
#include <string_view>

// Any bytes as plain text, as in a URL.
namespace stagecraft {

// Encodes '%', and each byte for which `is_plain` is false.
template <typename IsPlain>
std::string percent_encoded(std::string_view bytes, const IsPlain& is_plain) {
  std::string text;
  for (const unsigned char byte : bytes) {
    text += byte != '%' && is_plain(byte) ? std::string(1, static_cast<char>(byte))
                                          : fmt::format("%{:02X}", byte);
  }
  return text;
}

inline std::string percent_decoded(std::string_view text) {
  std::string bytes;
  for (std::size_t at = 0; at < text.size(); ++at) {
    auto byte = static_cast<unsigned char>(text[at]);
    if (byte == '%' && at + 2 < text.size()) {
      std::from_chars(&text[at + 1], &text[at + 2] + 1, byte, 16);
      at += 2;
    }
    bytes += static_cast<char>(byte);
  }
  return bytes;
}

}  // namespace stagecraft
