#pragma once

#include <bit>
#include <cstdint>

#include "model/random.h"

namespace stagecraft {

// Applies a random permutation of 0 .. count - 1, chosen by `key`, to `index`, without storing it.
// A Feistel network permutes the next power of four, and is reapplied until it lands in range.
constexpr std::int64_t shuffled(std::int64_t index, std::int64_t count, std::uint64_t key) {
  constexpr int kRounds = 6;
  const int half =
      (static_cast<int>(std::bit_width(static_cast<std::uint64_t>(count - 1))) + 1) / 2;
  const std::uint64_t mask = (std::uint64_t{1} << half) - 1;
  auto value = static_cast<std::uint64_t>(index);
  do {
    for (int round = 0; round < kRounds; ++round) {
      const std::uint64_t low = value & mask;
      value = low << half | ((value >> half ^ random_bits(random_bits(key, round), low)) & mask);
    }
  } while (value >= static_cast<std::uint64_t>(count));
  return static_cast<std::int64_t>(value);
}

}  // namespace stagecraft
