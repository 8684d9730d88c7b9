#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

struct UConverter;

// Turns the bytes of users' files into UTF-8, through ICU. Every reader of text uses this decoder.
// It lives in scheduler/ because the installed library reads tables and must be complete in itself.
// Bad input throws std::invalid_argument.
namespace stagecraft {

struct TextEncoding {
  std::string name = "UTF-8";  // as ICU spells it, such as "UTF-16LE"
  int mark_bytes = 0;          // the length of the file's byte-order mark

  bool is_utf8() const { return name == "UTF-8"; }
};

// The encoding that a file's byte-order mark names, or UTF-8 if the file has no mark.
TextEncoding encoding_of(std::string_view start);

// Whether a file's first bytes have more zeros than UTF-8 text would.
bool looks_binary(std::string_view start);

// The message with which every reader refuses such a file. `path` may be empty.
std::string not_text(const std::string& path);

// What a decoder does with bytes that are not valid in the file's encoding. Replacing them with
// U+FFFD suits formats in which only ASCII has a meaning, so that a table's title cannot matter.
enum class InvalidBytes : std::uint8_t { refuse, replace };

// Decodes a file one block at a time, and drops its byte-order mark.
class TextDecoder {
 public:
  // `path` is only for messages, and may be empty.
  explicit TextDecoder(std::string path, InvalidBytes invalid = InvalidBytes::refuse);

  // Appends whole characters to `text`. The first block has at least four bytes, or is the whole
  // file. No block is larger than 1 GiB.
  void decode(std::string_view block, bool is_last, std::string& text);

 private:
  using Converter = std::unique_ptr<UConverter, void (*)(UConverter*)>;

  void start(std::string_view first_block);
  [[noreturn]] void refuse() const;

  std::string path_;
  InvalidBytes invalid_;
  TextEncoding encoding_;
  Converter from_;
  Converter to_;
  std::int64_t bytes_read_ = 0;
  std::int64_t line_ = 1;
};

// Decodes a whole file, and replaces invalid bytes.
std::string decode_text(std::string_view bytes);

// Reads all of a file or a pipe, up to 256 MiB. Error messages leave out the path.
std::string read_bytes(const std::string& path);

// Only ASCII letters change.
std::string lower_case(std::string_view text);

}  // namespace stagecraft
