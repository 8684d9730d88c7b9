#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "model/files/mapped_file.h"
#include "runtime/data/token_layout.h"

namespace stagecraft {

inline constexpr std::array<std::string_view, 4> kTokenTypes = {"uint16", "uint32", "int32",
                                                                "int64"};

// Returns the layout of a file that has no known header and no index, or nothing if the file is
// text. `token_type` is one of kTokenTypes. If it is empty, a .bin file is taken as 16-bit tokens
// unless its contents or a metadata file beside it suggest otherwise. Throws std::invalid_argument.
std::optional<TokenLayout> headerless_layout(const MappedFile& file, std::string_view token_type);

}  // namespace stagecraft
