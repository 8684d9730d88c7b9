#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "model/files/mapped_file.h"
#include "runtime/data/token_layout.h"

// Tells the formats of token files apart; see docs/data.md. Bad input throws std::invalid_argument.
namespace stagecraft {

inline constexpr std::int64_t kLlmcHeaderBytes = 1024;
inline constexpr std::int64_t kMostLlmcTokens = std::numeric_limits<std::int32_t>::max();

// Nothing, for a file of text. `token_type` is for a file with no header, and may be empty.
std::optional<TokenLayout> token_layout(const MappedFile& file, std::string_view token_type = "");

// Names an archive, a model or the like by its first bytes, since none of those is data.
void refuse_other_formats(std::string_view start, const std::string& path);

// For a width of 2 or 4.
std::string llmc_header(int width, std::int64_t count, const std::optional<TokenStamp>& stamp = {});
// Nothing, unless the bytes start with a header that has one.
std::optional<TokenStamp> llmc_stamp(std::string_view bytes);
void append_tokens(std::span<const std::int32_t> ids, int width, std::string& bytes);

}  // namespace stagecraft
