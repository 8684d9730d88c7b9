#include "scheduler/files/text.h"

#include <fmt/core.h>
#include <unicode/ucnv.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <system_error>

namespace stagecraft {
namespace {

constexpr std::size_t kMaxFileBytes = std::size_t{256} << 20U;

std::string subject(const std::string& path) {
  return path.empty() ? "the file" : "'" + path + "'";
}

}  // namespace

TextEncoding encoding_of(std::string_view start) {
  // ICU also knows the marks of UTF-7 and other obsolete encodings, which ordinary files can begin
  // with by chance.
  constexpr std::array<std::string_view, 5> kAccepted = {"UTF-8", "UTF-16LE", "UTF-16BE",
                                                         "UTF-32LE", "UTF-32BE"};
  start = start.substr(0, 4);
  UErrorCode status = U_ZERO_ERROR;
  int mark_bytes = 0;
  const char* name = ucnv_detectUnicodeSignature(start.data(), start.size(), &mark_bytes, &status);
  if (name == nullptr || std::ranges::count(kAccepted, name) == 0) return {};
  return {name, mark_bytes};
}

bool looks_binary(std::string_view start) {
  start = start.substr(0, 4096);
  return std::ranges::count(start, '\0') > 1 + std::ssize(start) / 100;
}

std::string not_text(const std::string& path) {
  return subject(path) +
         " is binary, or UTF-16 with no byte-order mark, but must be text; check the path, or save "
         "it as UTF-8";
}

TextDecoder::TextDecoder(std::string path, InvalidBytes invalid)
    : path_(std::move(path)),
      invalid_(invalid),
      from_(nullptr, ucnv_close),
      to_(nullptr, ucnv_close) {}

void TextDecoder::start(std::string_view first_block) {
  encoding_ = encoding_of(first_block);
  if (encoding_.is_utf8() && looks_binary(first_block))
    throw std::invalid_argument(not_text(path_));
  UErrorCode status = U_ZERO_ERROR;
  from_.reset(ucnv_open(encoding_.name.c_str(), &status));
  to_.reset(ucnv_open("UTF-8", &status));
  if (invalid_ == InvalidBytes::refuse)
    ucnv_setToUCallBack(from_.get(), UCNV_TO_U_CALLBACK_STOP, nullptr, nullptr, nullptr, &status);
  if (U_FAILURE(status)) {
    throw std::runtime_error(fmt::format("ICU cannot decode {}: {}; install ICU again",
                                         encoding_.name, u_errorName(status)));
  }
}

void TextDecoder::decode(std::string_view block, bool is_last, std::string& text) {
  const char* const begin = block.empty() ? "" : block.data();  // ICU refuses a null pointer
  const char* source = begin;
  if (!from_) {
    start(block);
    source += encoding_.mark_bytes;
  }
  std::array<char, 1 << 14> output;
  std::array<UChar, 1 << 10> pivot;  // ICU converts by way of UTF-16
  UChar* pivot_begin = pivot.data();
  UChar* pivot_end = pivot.data();
  UErrorCode status = U_ZERO_ERROR;
  do {
    status = U_ZERO_ERROR;
    char* target = output.data();
    ucnv_convertEx(to_.get(), from_.get(), &target, output.data() + output.size(), &source,
                   begin + block.size(), pivot.data(), &pivot_begin, &pivot_end,
                   pivot.data() + pivot.size(), /*reset=*/false, /*flush=*/is_last, &status);
    text.append(output.data(), target);
    line_ += std::count(output.data(), target, '\n');
  } while (status == U_BUFFER_OVERFLOW_ERROR);
  bytes_read_ += source - begin;
  line_ += std::count(pivot_begin, pivot_end, u'\n');  // empty unless ICU stopped at a fault
  if (U_FAILURE(status)) refuse();
}

void TextDecoder::refuse() const {
  std::array<char, 32> invalid{};
  auto length = static_cast<std::int8_t>(invalid.size());
  UErrorCode status = U_ZERO_ERROR;
  ucnv_getInvalidChars(from_.get(), invalid.data(), &length, &status);
  const int unit = ucnv_getMinCharSize(from_.get());  // ICU may have read part of the next unit
  throw std::invalid_argument(fmt::format(
      "{} is not valid {}: line {} has 0x{:02x} at byte {} of the file; {}", subject(path_),
      encoding_.name, line_, static_cast<unsigned char>(invalid[0]),
      (bytes_read_ - length) / unit * unit,
      encoding_.is_utf8() ? "convert it from its encoding, as with `iconv -f WINDOWS-1252 -t UTF-8`"
                          : "save it again, as UTF-8"));
}

std::string decode_text(std::string_view bytes) {
  std::string text;
  TextDecoder("", InvalidBytes::replace).decode(bytes, /*is_last=*/true, text);
  return text;
}

std::string read_bytes(const std::string& path) {
  std::error_code ignored;
  if (std::filesystem::is_directory(path, ignored)) {
    throw std::invalid_argument("this is a folder; name a file");
  }
  std::ifstream file(path, std::ios::binary);
  if (!file) {
    throw std::invalid_argument(
        fmt::format("cannot open it ({}); check the path", std::generic_category().message(errno)));
  }
  const std::uintmax_t stated_size = std::filesystem::file_size(path, ignored);  // a pipe has none
  std::string bytes;
  std::array<char, 1U << 16U> block{};
  do {
    if (std::max(ignored ? 0 : stated_size, std::uintmax_t{bytes.size()}) > kMaxFileBytes) {
      throw std::invalid_argument(
          fmt::format("it is past the limit of {} MiB; check the path", kMaxFileBytes >> 20U));
    }
    file.read(block.data(), block.size());
    bytes.append(block.data(), file.gcount());
  } while (file.gcount() > 0);
  return bytes;
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return lower;
}

}  // namespace stagecraft
