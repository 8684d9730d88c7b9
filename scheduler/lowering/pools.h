#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <vector>

namespace stagecraft::lowering {

constexpr std::int64_t rounded_up(std::int64_t bytes, std::int64_t multiple) {
  return (bytes + multiple - 1) / multiple * multiple;
}

// Pools of equal slots, which lie in the order in which they were made.
class Pools {
 public:
  struct Slot {
    std::int64_t offset;
    std::int64_t bytes;
  };

  // Compute takes and leaves slots at a pool's warm end, where they may still be in cache. Copies
  // use the cold end, so that they seldom have to wait for a slot that compute has just used.
  enum class End : std::uint8_t { warm, cold };

  explicit Pools(std::int64_t alignment) : alignment_(alignment) {}

  int take(std::int64_t bytes, End end = End::warm) {
    bytes = rounded_up(bytes, alignment_);
    live_ += bytes;
    std::deque<int>& free = free_[bytes];
    if (free.empty()) {
      slots_.push_back({total_bytes(), bytes});
      return static_cast<int>(slots_.size()) - 1;
    }
    const int slot = end == End::warm ? free.back() : free.front();
    end == End::warm ? free.pop_back() : free.pop_front();
    return slot;
  }

  void give_back(int slot, End end = End::warm) {
    live_ -= slots_[slot].bytes;
    std::deque<int>& free = free_[slots_[slot].bytes];
    end == End::warm ? free.push_back(slot) : free.push_front(slot);
  }

  const std::vector<Slot>& slots() const { return slots_; }
  std::int64_t live_bytes() const { return live_; }
  std::int64_t total_bytes() const {
    return slots_.empty() ? 0 : slots_.back().offset + slots_.back().bytes;
  }

 private:
  std::int64_t alignment_;
  std::vector<Slot> slots_;
  std::map<std::int64_t, std::deque<int>> free_;  // by size
  std::int64_t live_ = 0;
};

}  // namespace stagecraft::lowering
