#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <stdexcept>
#include <vector>

#include "runtime/data/token_layout.h"

namespace stagecraft {
namespace {

constexpr const char* kMakeAgain = "copy it or make it again";

// The header is a Python dict: {'descr': '<u2', 'fortran_order': False, 'shape': (3, 4), }.
// Gives the text from the key's value on, or none.
std::string_view value_of(std::string_view header, std::string_view key) {
  const std::size_t colon = header.find(':', header.find(key));
  return header.substr(std::min(header.find_first_not_of(": ", colon), header.size()));
}

std::optional<std::vector<std::uint64_t>> shape_in(std::string_view tuple) {
  if (!tuple.starts_with('(')) return std::nullopt;
  std::vector<std::uint64_t> shape;
  for (tuple.remove_prefix(1);;) {
    tuple.remove_prefix(std::min(tuple.find_first_not_of(", L"), tuple.size()));
    if (tuple.starts_with(')')) return shape;
    const auto [end, error] =
        std::from_chars(tuple.data(), tuple.data() + tuple.size(), shape.emplace_back());
    if (error != std::errc()) return std::nullopt;
    tuple.remove_prefix(end - tuple.data());
  }
}

}  // namespace

TokenLayout numpy_layout(const MappedFile& file) {
  const auto refuse = [&](const std::string& what, const char* remedy) {
    return std::invalid_argument(
        fmt::format("'{}' is a NumPy array {}; {}", file.path(), what, remedy));
  };
  const std::string_view bytes = file.bytes();
  const int version = load<std::uint8_t>(bytes, 6);
  const std::size_t start = version == 1 ? 10 : 12;
  const std::size_t length =
      version == 1 ? load<std::uint16_t>(bytes, 8) : load<std::uint32_t>(bytes, 8);
  if (version < 1 || version > 3 || start + length > bytes.size())
    throw refuse("with a damaged header", kMakeAgain);
  const std::string_view header = bytes.substr(start, length);
  const std::string_view type = value_of(header, "descr");
  const auto shape = shape_in(value_of(header, "shape"));
  if (!shape || type.size() < 5) throw refuse("with a damaged header", kMakeAgain);

  if (type[2] == 'O') {
    throw refuse("of Python objects, but tokens are one array of integers",
                 "join the documents with `np.concatenate`, and save that under a new name");
  }
  const int width = type[3] - '0';
  if ((type[2] != 'i' && type[2] != 'u') || type[4] != type[0] ||
      (width != 1 && width != 2 && width != 4 && width != 8)) {
    throw refuse(type[2] == 'f' ? "of floating-point numbers, but tokens are integers"
                                : "that does not hold plain integers, as tokens are",
                 "save the tokenizer's ids as int32 or int64");
  }
  if (type[1] == '>' && width > 1) {
    throw refuse("in big-endian order, but little-endian is read",
                 "save `array.astype('<i8')` under a new name");
  }
  if (value_of(header, "fortran_order").starts_with("True") &&
      std::ranges::count_if(*shape, [](std::uint64_t extent) { return extent > 1; }) > 1) {
    throw refuse("in column order, but tokens are read row by row",
                 "save `np.ascontiguousarray(array)` under a new name");
  }
  double size = width;  // cannot overflow, and is exact for any real file
  for (const std::uint64_t extent : *shape) size *= static_cast<double>(extent);
  const std::size_t held = bytes.size() - start - length;
  if (size != static_cast<double>(held)) {
    throw refuse(fmt::format("with {} bytes of tokens, but its header counts {:.0f}", held, size),
                 kMakeAgain);
  }
  return {"NumPy", static_cast<std::int64_t>(start + length), width, type[2] == 'i'};
}

}  // namespace stagecraft
