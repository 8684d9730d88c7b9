#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "model/files/mapped_file.h"
#include "runtime/data/token_layout.h"

namespace stagecraft {

inline constexpr std::array<std::string_view, 4> kTokenTypes = {"uint16", "uint32", "int32",
                                                                "int64"};

// Of a file with no known header and no index, or nothing if it is text. `token_type` is one of
// kTokenTypes, or empty to take a .bin file as 16-bit unless something in it or beside it says
// otherwise. Throws std::invalid_argument.
std::optional<TokenLayout> headerless_layout(const MappedFile& file, std::string_view token_type);

}  // namespace stagecraft
