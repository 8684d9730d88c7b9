#include "runtime/data/token_writer.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "runtime/data/shards.h"
#include "runtime/data/token_formats.h"
#include "runtime/output/output_file.h"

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
  for (const std::string& draft : drafts_) std::remove(draft.c_str());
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
  for (std::size_t index = 0; index < drafts_.size(); ++index) {
    names.push_back(numbered_ || drafts_.size() > 1 ? shard_name(index) : path_);
    replace_output(names.back(), drafts_[index]);
  }
  drafts_.clear();
  return names;
}

std::string TokenWriter::shard_name(std::size_t index) const { return shard_path(path_, index); }

// A draft may be huge, so it is not hidden, and the next run reuses the name of one that a kill
// left.
void TokenWriter::open_shard() {
  const std::string name = numbered_ || !drafts_.empty() ? shard_name(drafts_.size()) : path_;
  drafts_.push_back(Destination(name).path.string() + ".tokenize.partial");
  file_.reset(std::fopen(drafts_.back().c_str(), "wb"));
  check(file_ != nullptr);
  in_shard_ = 0;
  put(llmc_header(width_, 0));
}

void TokenWriter::close_shard(bool is_last) {
  const bool is_shard = numbered_ || drafts_.size() > 1 || !is_last;
  std::optional<TokenStamp> stamp;
  if (tokenizer_)
    stamp = {*tokenizer_, is_shard ? static_cast<std::int32_t>(drafts_.size() - 1) : -1, is_last};
  check(std::fseek(file_.get(), 0, SEEK_SET) == 0);
  put(llmc_header(width_, in_shard_, stamp));
  check(std::fflush(file_.get()) == 0 && fsync(fileno(file_.get())) == 0);
  file_.reset();
}

void TokenWriter::put(const std::string& bytes) {
  check(std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) == bytes.size());
}

void TokenWriter::check(bool succeeded) const {
  if (!succeeded) fail_to_write(path_, {errno, std::generic_category()});
}

}  // namespace stagecraft
