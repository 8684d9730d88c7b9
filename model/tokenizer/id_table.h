#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <functional>
#include <string_view>
#include <vector>

namespace stagecraft::tokenizer {

inline constexpr std::int32_t kNone = -1;

// A hash table from text to id. The texts must outlive the table. Most texts are short enough to be
// stored in their slot, so a look-up costs one cache miss, where std::unordered_map has four.
class IdTable {
 public:
  explicit IdTable(std::size_t most) : slots_(std::bit_ceil(2 * most + 1)), texts_(slots_.size()) {}

  void add(std::string_view text, std::int32_t id) {
    const std::size_t slot = slot_of(text);
    slots_[slot] = {head_of(text), static_cast<std::uint32_t>(text.size()), id};
    texts_[slot] = text.data();
  }
  // Returns kNone if the text is not in the table.
  std::int32_t find(std::string_view text) const { return slots_[slot_of(text)].id; }

 private:
  struct Slot {
    std::uint64_t head = 0;  // the text's first bytes
    std::uint32_t size = 0;
    std::int32_t id = kNone;
  };

  static std::uint64_t head_of(std::string_view text) {
    std::uint64_t head = 0;
    for (const unsigned char byte : text.substr(0, sizeof head)) head = head << 8 | byte;
    return head;
  }

  std::size_t slot_of(std::string_view text) const {
    const std::uint64_t head = head_of(text);
    for (std::size_t probe = std::hash<std::string_view>()(text);; ++probe) {
      const std::size_t slot = probe & (slots_.size() - 1);
      if (slots_[slot].id == kNone) return slot;
      if (slots_[slot].head != head || slots_[slot].size != text.size()) continue;
      if (text.size() <= sizeof head || std::memcmp(texts_[slot], text.data(), text.size()) == 0)
        return slot;
    }
  }

  std::vector<Slot> slots_;
  std::vector<const char*> texts_;  // by slot
};

}  // namespace stagecraft::tokenizer
