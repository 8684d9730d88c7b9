#include "runtime/data/token_writer.h"

#include <algorithm>
#include <cstdio>

#include "runtime/data/shards.h"
#include "runtime/data/token_formats.h"

namespace stagecraft {

TokenWriter::TokenWriter(std::string path, std::int64_t vocab, std::int64_t shard_tokens,
                         std::optional<TokenizerDigest> tokenizer)
    : path_(std::move(path)),
      width_(vocab <= 1 << 16 ? 2 : 4),
      numbered_(shard_tokens > 0),
      shard_tokens_(numbered_ ? shard_tokens : kMostLlmcTokens),
      tokenizer_(tokenizer) {}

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
    file_->write(bytes);
    ids = ids.subspan(count);
    in_shard_ += count;
  }
}

std::vector<std::string> TokenWriter::finish() {
  if (file_) close_shard(/*is_last=*/true);
  std::vector<std::string> names;
  for (std::size_t index = 0; index < drafts_.size(); ++index) {
    names.push_back(numbered_ || drafts_.size() > 1 ? shard_path(path_, index) : path_);
    replace_output(names.back(), drafts_[index]);
  }
  drafts_.clear();
  return names;
}

// A draft may be huge, so it is not hidden, and the next run reuses the name of one that a kill
// left.
void TokenWriter::open_shard() {
  const std::string name =
      numbered_ || !drafts_.empty() ? shard_path(path_, drafts_.size()) : path_;
  drafts_.push_back(Destination(name).path.string() + ".tokenize.partial");
  file_.emplace(Destination(drafts_.back()), path_, "we");
  in_shard_ = 0;
  file_->write(llmc_header(width_, 0));
}

void TokenWriter::close_shard(bool is_last) {
  const bool is_shard = numbered_ || drafts_.size() > 1 || !is_last;
  std::optional<TokenStamp> stamp;
  if (tokenizer_)
    stamp = {*tokenizer_, is_shard ? static_cast<std::int32_t>(drafts_.size() - 1) : -1, is_last};
  file_->rewind();
  file_->write(llmc_header(width_, in_shard_, stamp));
  file_->sync();
  file_.reset();
}

}  // namespace stagecraft
