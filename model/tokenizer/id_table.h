#pragma once

#include <bit>
#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

namespace stagecraft::tokenizer {

inline constexpr std::int32_t kNone = -1;

// A hash table from text to id. A text of up to eight bytes, as most are, is stored in its slot,
// so a look-up costs one cache miss, where std::unordered_map has four. Longer texts must outlive
// the table.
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
    text.copy(reinterpret_cast<char*>(&head), sizeof head);
    return head;
  }

  std::size_t slot_of(std::string_view text) const {
    const std::uint64_t head = head_of(text);
    const bool is_short = text.size() <= sizeof head;
    const std::uint64_t key = is_short ? head : std::hash<std::string_view>()(text);
    for (std::size_t probe = (key ^ key >> 32) * 0x9e3779b97f4a7c15 >> 36;; ++probe) {
      const std::size_t slot = probe & (slots_.size() - 1);
      if (slots_[slot].id == kNone) return slot;
      if (slots_[slot].head != head || slots_[slot].size != text.size()) continue;
      if (is_short || text == std::string_view(texts_[slot], text.size())) return slot;
    }
  }

  std::vector<Slot> slots_;
  std::vector<const char*> texts_;  // by slot
};

}  // namespace stagecraft::tokenizer
