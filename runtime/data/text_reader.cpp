#include "runtime/data/text_reader.h"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <stdexcept>
#include <utility>

#include "runtime/data/token_formats.h"

namespace stagecraft {
namespace {

constexpr std::size_t kLargestPiece = std::size_t{1} << 29;

[[noreturn]] void refuse_unreadable(const std::string& path) {
  throw std::invalid_argument(fmt::format("cannot read '{}': {}; give the path of a text file",
                                          path, std::strerror(errno)));
}

}  // namespace

TextReader::TextReader(std::string path, std::size_t block_bytes)
    : path_(std::move(path)),
      block_bytes_(block_bytes),
      file_(path_ == "-" ? stdin : std::fopen(path_.c_str(), "rb"),
            [](std::FILE* file) { return file == stdin ? 0 : std::fclose(file); }),
      decoder_(path_) {
  if (!file_) refuse_unreadable(path_);
}

std::optional<TextPiece> TextReader::next(const LastCut& last_cut) {
  if (ended_) return std::nullopt;
  TextPiece piece{.line = line_, .is_first = !started_};
  std::size_t cut = 0;
  while (cut == 0 && !ended_) {
    if (text_.size() >= kLargestPiece) {
      throw std::invalid_argument(
          fmt::format("from line {} on, '{}' has {} MiB with no place to cut, which is the most "
                      "that is read at once; split it into files or JSONL records",
                      line_, path_, kLargestPiece >> 20));
    }
    piece.bytes_read += static_cast<std::int64_t>(read_block());
    cut = ended_ ? text_.size() : last_cut(text_);
  }
  piece.text = std::exchange(text_, text_.substr(cut));
  piece.text.resize(cut);
  piece.is_last = ended_;
  line_ += std::ranges::count(piece.text, '\n');
  return piece;
}

// While no cut is found the blocks double, so that the search for one stays linear.
std::size_t TextReader::read_block() {
  std::string block(std::max(block_bytes_, text_.size()), '\0');
  const std::size_t size = std::fread(block.data(), 1, block.size(), file_.get());
  if (std::ferror(file_.get()) != 0) refuse_unreadable(path_);
  ended_ = size < block.size();
  block.resize(size);
  if (!std::exchange(started_, true)) refuse_other_formats(block, path_);
  if (line_ == 1 && text_.empty() && block.starts_with(kNumpyMagic)) {
    throw std::invalid_argument(fmt::format(
        "'{}' is a NumPy array, but must be text; if it holds tokens, give it to --data as it is",
        path_));
  }
  decoder_.decode(block, ended_, text_);
  return size;
}

}  // namespace stagecraft
