#include "runtime/data/token_writer.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <stdexcept>

#include "runtime/data/shards.h"
#include "runtime/data/token_formats.h"

namespace stagecraft {

TokenWriter::TokenWriter(std::string path, std::int64_t vocab, std::int64_t shard_tokens,
                         std::optional<TokenizerDigest> tokenizer)
    : path_(std::move(path)),
      width_(vocab <= 1 << 16 ? 2 : 4),
      numbered_(shard_tokens > 0),
      shard_tokens_(numbered_ ? shard_tokens : kMostLlmcTokens),
      tokenizer_(tokenizer),
      file_(nullptr, std::fclose) {}

TokenWriter::~TokenWriter() {
  for (std::size_t index = 0; index < shards_; ++index) std::remove(partial_name(index).c_str());
}

void TokenWriter::write(std::span<const std::int32_t> ids) {
  while (!ids.empty()) {
    if (file_ && in_shard_ == shard_tokens_) close_shard(/*is_last=*/false);
    if (!file_) open_shard();
    const std::int64_t count = std::min(std::ssize(ids), shard_tokens_ - in_shard_);
    std::string bytes;
    append_tokens(ids.first(count), width_, bytes);
    put(bytes);
    ids = ids.subspan(count);
    in_shard_ += count;
  }
}

std::vector<std::string> TokenWriter::finish() {
  if (file_) close_shard(/*is_last=*/true);
  std::vector<std::string> names;
  for (std::size_t index = 0; index < shards_; ++index) {
    names.push_back(numbered_ || shards_ > 1 ? shard_name(index) : path_);
    check(std::rename(partial_name(index).c_str(), names.back().c_str()) == 0);
  }
  shards_ = 0;
  return names;
}

std::string TokenWriter::shard_name(std::size_t index) const { return shard_path(path_, index); }

// What a killed process leaves is in plain view, matches no `*.bin`, and goes with the next run.
std::string TokenWriter::partial_name(std::size_t index) const {
  return fmt::format("{}.{}.partial", path_, index);
}

void TokenWriter::open_shard() {
  file_.reset(std::fopen(partial_name(shards_++).c_str(), "wb"));
  check(file_ != nullptr);
  in_shard_ = 0;
  put(llmc_header(width_, 0));
}

void TokenWriter::close_shard(bool is_last) {
  const bool is_shard = numbered_ || shards_ > 1 || !is_last;
  std::optional<TokenStamp> stamp;
  if (tokenizer_)
    stamp = {*tokenizer_, is_shard ? static_cast<std::int32_t>(shards_ - 1) : -1, is_last};
  check(std::fseek(file_.get(), 0, SEEK_SET) == 0);
  put(llmc_header(width_, in_shard_, stamp));
  check(std::fflush(file_.get()) == 0 && fsync(fileno(file_.get())) == 0);
  file_.reset();
}

void TokenWriter::put(const std::string& bytes) {
  check(std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) == bytes.size());
}

void TokenWriter::check(bool succeeded) const {
  if (succeeded) return;
  throw std::runtime_error(
      fmt::format("cannot write '{}': {}; make room there, or choose another path", path_,
                  std::strerror(errno)));
}

}  // namespace stagecraft
