#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "model/tokenizer/definition.h"
#include "model/tokenizer/id_table.h"

namespace stagecraft::tokenizer {

// Turns one word into tokens, by merging neighbours in the order of the merges.
class Bpe {
 public:
  // Throws std::invalid_argument if the merges do not fit the vocabulary.
  explicit Bpe(const BpeDefinition& definition);
  Bpe(Bpe&&) = default;  // `words_` points into `bytes_`, so there are no copies

  void append_ids(std::string_view word, std::vector<std::int32_t>& ids) const;

  // Each token's bytes, by id.
  const std::vector<std::string>& tokens() const { return bytes_; }

 private:
  struct Merge {
    std::uint64_t pair = 0;
    std::int32_t rank = kNone;  // kNone marks an empty slot
    std::int32_t result = kNone;
  };

  std::size_t slot_of(std::int32_t left, std::int32_t right) const;
  void merge(std::string_view word, std::vector<std::int32_t>& ids) const;

  std::vector<std::string> bytes_;
  std::array<std::int32_t, 256> id_of_byte_{};
  std::int32_t unknown_ = kNone;
  bool fuse_unknown_;
  std::vector<Merge> merges_;  // a hash table with linear probing, at most half full
  IdTable words_;              // the words that are a single token
};

}  // namespace stagecraft::tokenizer
