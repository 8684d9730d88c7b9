#include "model/tokenizer/bpe.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <functional>
#include <optional>
#include <stdexcept>

namespace stagecraft::tokenizer {
namespace {

// Tokenizer files spell each byte as one character. A byte that is printable in Latin-1 is that
// character, and the other bytes take the characters from U+0100 onwards. This table maps a
// character back to its byte, or to -1.
constexpr auto kByteOfLetter = [] {
  std::array<std::int16_t, 0x800> bytes{};  // for all of UTF-8's one- and two-byte characters
  bytes.fill(-1);
  int next = 0x100;
  for (std::int16_t byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
    bytes[printable ? byte : next++] = byte;
  }
  return bytes;
}();

// The bytes that a spelling stands for. Returns nothing if it has a character that stands for no
// byte, as a special token with a space in it does.
std::optional<std::string> bytes_of(std::string_view spelling) {
  std::string bytes;
  for (std::size_t place = 0; place < spelling.size(); ++place) {
    unsigned letter = static_cast<unsigned char>(spelling[place]);
    if (letter >= 0xe0) return std::nullopt;
    if (letter >= 0x80) letter = (letter & 0x1f) << 6 | (spelling.at(++place) & 0x3f);
    if (kByteOfLetter[letter] < 0) return std::nullopt;
    bytes += static_cast<char>(kByteOfLetter[letter]);
  }
  return bytes;
}

std::uint64_t pack(std::int32_t high, std::int32_t low) {
  return static_cast<std::uint64_t>(high) << 32 | static_cast<std::uint32_t>(low);
}

// One token of the word being merged. The tokens form a list, linked by their positions in the
// word.
struct Symbol {
  std::int32_t id;
  std::int32_t previous;
  std::int32_t next;
};

}  // namespace

Bpe::Bpe(const BpeDefinition& definition)
    : fuse_unknown_(definition.fuse_unknown),
      merges_(std::bit_ceil(2 * definition.merges.size() + 1)),
      words_(definition.vocab.size()) {
  IdTable ids(definition.vocab.size());
  std::vector<std::int32_t> spelled;
  id_of_byte_.fill(kNone);
  for (const auto& [spelling, id] : definition.vocab) {
    ids.add(spelling, id);
    if (id >= std::ssize(bytes_)) bytes_.resize(id + 1);
    if (!bytes_[id].empty())
      throw std::invalid_argument(fmt::format("two tokens have the id {}", id));
    const std::optional<std::string> bytes = bytes_of(spelling);
    bytes_[id] = bytes.value_or(spelling);
    if (bytes) spelled.push_back(id);
    if (bytes && bytes->size() == 1) id_of_byte_[static_cast<unsigned char>(bytes->front())] = id;
  }

  const auto id_of = [&](const std::string& spelling, const char* user) {
    if (const std::int32_t id = ids.find(spelling); id != kNone) return id;
    throw std::invalid_argument(
        fmt::format("{} needs the token '{}', which the vocabulary lacks", user, spelling));
  };
  if (definition.unknown) unknown_ = id_of(*definition.unknown, "unk_token");
  std::int32_t rank = 0;
  for (const auto& [first, second] : definition.merges) {
    const std::int32_t left = id_of(first, "a merge");
    const std::int32_t right = id_of(second, "a merge");
    merges_[slot_of(left, right)] = {pack(left, right), rank++, id_of(first + second, "a merge")};
  }

  // Most words of most text are one token, and are then found without merging.
  std::vector<std::int32_t> merged;
  for (const std::int32_t id : spelled) {
    merged.clear();
    if (!definition.ignore_merges) merge(bytes_[id], merged);
    if (definition.ignore_merges || (merged.size() == 1 && merged[0] == id))
      words_.add(bytes_[id], id);
  }
}

std::size_t Bpe::slot_of(std::int32_t left, std::int32_t right) const {
  const std::uint64_t pair = pack(left, right);
  const std::size_t mask = merges_.size() - 1;
  std::size_t slot = pair * 0x9e3779b97f4a7c15 >> 36 & mask;
  while (merges_[slot].rank != kNone && merges_[slot].pair != pair) slot = (slot + 1) & mask;
  return slot;
}

void Bpe::append_ids(std::string_view word, std::vector<std::int32_t>& ids) const {
  const std::int32_t whole = words_.find(word);
  if (whole == kNone) return merge(word, ids);
  ids.push_back(whole);
}

void Bpe::merge(std::string_view word, std::vector<std::int32_t>& ids) const {
  thread_local std::vector<Symbol> symbols;
  thread_local std::vector<std::uint64_t> queue;  // a heap of (rank, place), some of them stale
  symbols.clear();
  bool after_unknown = false;
  for (const unsigned char byte : word) {
    const bool is_unknown = id_of_byte_[byte] == kNone;
    const auto place = static_cast<std::int32_t>(symbols.size());
    if (!is_unknown || (unknown_ != kNone && !(fuse_unknown_ && after_unknown)))
      symbols.push_back({is_unknown ? unknown_ : id_of_byte_[byte], place - 1, place + 1});
    after_unknown = is_unknown;
  }

  const auto end = static_cast<std::int32_t>(symbols.size());
  const auto merge_at = [&](std::int32_t place) {
    if (place < 0 || symbols[place].id == kNone || symbols[place].next == end) return Merge{};
    return merges_[slot_of(symbols[place].id, symbols[symbols[place].next].id)];
  };
  const auto offer = [&](std::int32_t place) {
    const std::int32_t rank = merge_at(place).rank;
    if (rank == kNone) return;
    queue.push_back(pack(rank, place));
    std::ranges::push_heap(queue, std::greater());
  };
  for (std::int32_t place = 0; place < end; ++place) offer(place);
  while (!queue.empty()) {
    std::ranges::pop_heap(queue, std::greater());
    const auto place = static_cast<std::int32_t>(queue.back());
    const Merge now = merge_at(place);
    const bool stale = pack(now.rank, place) != queue.back();
    queue.pop_back();
    if (stale) continue;
    Symbol& left = symbols[place];
    Symbol& right = symbols[left.next];
    left = {now.result, left.previous, right.next};
    right.id = kNone;
    if (left.next != end) symbols[left.next].previous = place;
    offer(left.previous);
    offer(place);
  }
  for (std::int32_t place = 0; place != end; place = symbols[place].next)
    ids.push_back(symbols[place].id);
}

}  // namespace stagecraft::tokenizer
