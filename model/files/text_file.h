#pragma once

#include <cstddef>
#include <string>
#include <string_view>

// Small helpers for UTF-8, and the reader for files of settings.
namespace stagecraft {

// The length of the longest prefix that consists of whole, valid characters.
std::size_t valid_utf8_size(std::string_view text);
inline bool starts_character(char byte) { return (byte & 0xc0) != 0x80; }

// Reads a file of up to 64 MiB, such as a configuration, as UTF-8. Throws std::invalid_argument if
// the file is not valid text.
std::string read_text_file(const std::string& path);

}  // namespace stagecraft
