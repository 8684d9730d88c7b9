#include "model/files/text_file.h"

#include <fmt/core.h>
#include <unicode/utf8.h>

#include <algorithm>
#include <cstdint>
#include <stdexcept>

#include "model/files/mapped_file.h"
#include "scheduler/files/text.h"

namespace stagecraft {

std::size_t valid_utf8_size(std::string_view text) {
  for (std::size_t next = 0; next < text.size();) {
    const std::size_t start = next;
    UChar32 character = 0;
    // NOLINTNEXTLINE(bugprone-inc-dec-in-conditions): inside ICU's macro
    U8_NEXT(text.data(), next, text.size(), character);
    if (character < 0) return start;
  }
  return text.size();
}

std::string read_text_file(const std::string& path) {
  constexpr std::int64_t kLargest = std::int64_t{64} << 20;
  const MappedFile file(path);
  if (file.size() > kLargest) {
    throw std::invalid_argument(
        fmt::format("'{}' has {} bytes, but a file of settings has at most {}; check the path",
                    path, file.size(), kLargest));
  }
  std::string text;
  TextDecoder(path).decode(file.bytes(), /*is_last=*/true, text);
  // UTF-8 behind a UTF-16 mark decodes without a fault, but gives no ASCII, which settings all
  // have.
  const TextEncoding encoding = encoding_of(file.bytes());
  const auto is_ascii = [](unsigned char byte) { return byte < 0x80; };
  if (!encoding.is_utf8() && !text.empty() && std::ranges::none_of(text, is_ascii)) {
    throw std::invalid_argument(fmt::format(
        "'{}' starts with the byte-order mark of {}, but has another encoding; save it again, as "
        "UTF-8",
        path, encoding.name));
  }
  return text;
}

}  // namespace stagecraft
