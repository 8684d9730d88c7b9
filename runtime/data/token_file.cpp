#include "runtime/data/token_file.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <type_traits>

namespace stagecraft {
namespace {

template <typename Stored>
std::uint64_t widen_from(const char* bytes, std::span<std::int32_t> out) {
  std::uint64_t largest = 0;
  for (std::size_t index = 0; index < out.size(); ++index) {
    Stored token;
    std::memcpy(&token, bytes + index * sizeof token, sizeof token);
    // NOLINTNEXTLINE(bugprone-signed-char-misuse): a negative token must stay out of range
    const auto wide = static_cast<std::int64_t>(token);
    out[index] = static_cast<std::int32_t>(wide);
    largest = std::max(largest, static_cast<std::uint64_t>(wide));
  }
  return largest;
}

template <typename Signed>
std::uint64_t widen_from(const char* bytes, std::span<std::int32_t> out, bool is_signed) {
  return is_signed ? widen_from<Signed>(bytes, out)
                   : widen_from<std::make_unsigned_t<Signed>>(bytes, out);
}

}  // namespace

TokenFile::TokenFile(MappedFile file, TokenLayout layout, std::int64_t vocab)
    : file_(std::move(file)), layout_(std::move(layout)), vocab_(vocab) {}

TokenFile::TokenFile(std::string bytes, TokenLayout layout)
    : held_(std::move(bytes)), layout_(std::move(layout)) {}

std::uint64_t TokenFile::widen(std::int64_t first, std::span<std::int32_t> out) const {
  std::uint64_t largest = 0;
  const auto use = [&](std::string_view bytes) {
    const char* start = bytes.data() + layout_.offset + first * layout_.width;
    switch (layout_.width) {
      case 1: largest = widen_from<std::int8_t>(start, out, layout_.is_signed); break;
      case 2: largest = widen_from<std::int16_t>(start, out, layout_.is_signed); break;
      case 4: largest = widen_from<std::int32_t>(start, out, layout_.is_signed); break;
      default: largest = widen_from<std::int64_t>(start, out, layout_.is_signed);
    }
  };
  if (file_) {
    file_->read(std::cref(use));
  } else {
    use(held_);
  }
  return largest;
}

void TokenFile::read(std::int64_t first, std::span<std::int32_t> out) const {
  const std::uint64_t largest = widen(first, out);
  if (!file_ || largest < vocab_) return;
  while (out.size() > 1) {  // halves the stretch that has the first bad token
    const std::span half = out.first(out.size() / 2);
    const bool is_good = widen(first, half) < vocab_;
    if (is_good) first += std::ssize(half);
    out = is_good ? out.subspan(half.size()) : half;
  }
  const std::uint64_t needed = std::max<std::uint64_t>(largest + 1, layout_.width == 1 ? 256 : 0);
  throw std::invalid_argument(fmt::format(
      "token {} of '{}' (at byte {}) is {}, but the vocabulary has ids 0 to {}; {}", first,
      file_->file().path(), layout_.offset + first * layout_.width,
      static_cast<std::int64_t>(widen(first, out.first(1))), vocab_ - 1,
      largest >> 24 != 0
          ? "check any --token-type, or copy the file or make it again"
          : fmt::format("use a model with --vocab {} or more, or data made for this one", needed)));
}

}  // namespace stagecraft
