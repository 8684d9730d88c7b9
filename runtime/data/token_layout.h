#pragma once

#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>

#include "model/tokenizer/tokenizer.h"

namespace stagecraft {

// What `tokenize` records in the part of an llm.c header that other tools leave zero.
struct TokenStamp {
  TokenizerDigest tokenizer;
  std::int32_t shard = -1;  // the shard's index, if the file is one of several
  bool is_last = true;
};

// Little-endian integers, from an offset to the end of a file.
struct TokenLayout {
  std::string format;  // the format's name, for a report
  std::int64_t offset = 0;
  int width = 1;  // bytes for each token
  bool is_signed = false;
  std::optional<TokenStamp> stamp;
  std::string notice;  // what the user should know of the file, or empty
};

// Gives zero for a place past the end.
template <typename T>
T load(std::string_view bytes, std::size_t place) {
  T value = 0;
  if (bytes.size() >= place + sizeof value) std::memcpy(&value, bytes.data() + place, sizeof value);
  return value;
}

}  // namespace stagecraft
