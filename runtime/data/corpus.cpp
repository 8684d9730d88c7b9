#include "runtime/data/corpus.h"

#include <fmt/ranges.h>
#include <xxhash.h>

#include <algorithm>
#include <set>
#include <stdexcept>

#include "model/random.h"
#include "runtime/data/paths.h"
#include "runtime/data/records.h"
#include "runtime/data/shards.h"
#include "runtime/data/token_formats.h"
#include "scheduler/files/text.h"

namespace stagecraft {
namespace {

constexpr std::int64_t kSyntheticTokens = std::int64_t{1} << 50;
constexpr std::int64_t kTokensCheckedAtOnce = std::int64_t{1} << 25;  // the rest are checked on use
constexpr std::int64_t kPiece = 1 << 16;
constexpr std::int64_t kMostTextEncoded = std::int64_t{1} << 30;  // in bytes
constexpr const char* kBytes = "bytes of text";

TokenFile encode_in_memory(const std::vector<std::string>& paths, std::int64_t vocab,
                           const TextOptions& text, std::vector<std::string>& notices) {
  const TextEncoder encoder(text);
  const int width = encoder.vocab() <= 1 << 8 ? 1 : encoder.vocab() <= 1 << 16 ? 2 : 4;
  std::string bytes;
  const auto summary = encoder.encode(paths, [&](std::span<const std::int32_t> ids, std::int64_t) {
    const auto large = std::ranges::find_if(ids, [&](std::int32_t id) { return id >= vocab; });
    if (large != ids.end()) {
      throw std::invalid_argument(
          fmt::format("the text has the token {}, but the vocabulary has ids 0 to {}; use a model "
                      "with --vocab {} or more, or its own tokenizer",
                      *large, vocab - 1, encoder.vocab()));
    }
    append_tokens(ids, width, bytes);
  });
  notices.insert(notices.end(), summary.notices.begin(), summary.notices.end());
  const std::string format =
      text.tokenizer.empty() ? kBytes : fmt::format("by the tokenizer '{}'", text.tokenizer);
  return {std::move(bytes), {format, 0, width}};
}

std::string remedy_for(std::uint64_t needed, std::uint64_t vocab) {
  if (needed > 1 << 24 || needed <= vocab)
    return "check any --token-type, or copy the file or make it again";
  return fmt::format("use a model with --vocab {} or more, or data made for this one", needed);
}

}  // namespace

std::uint64_t Corpus::Files::needed_vocab() const {
  std::uint64_t needed = 0;
  std::int64_t budget = 8 * kTokensCheckedAtOnce;
  for (const TokenFile& file : files) {
    const std::int64_t count = std::min(budget, file.size());
    needed = std::max(needed, file.needed_vocab(count));
    budget -= count;
  }
  return needed;
}

void Corpus::Files::add(TokenFile file) {
  ends.push_back((ends.empty() ? 0 : ends.back()) + file.size());
  has_bytes |= file.format() == kBytes;
  files.push_back(std::move(file));
}

void Corpus::Files::add_all(const std::vector<std::string>& paths, std::int64_t vocab,
                            const TextOptions& text, std::string_view token_type) {
  std::vector<std::string> waiting;  // consecutive text files, which are encoded together
  std::int64_t encoded_bytes = 0;
  const auto encode_waiting = [&] {
    if (!waiting.empty()) add(encode_in_memory(waiting, vocab, text, notices));
    waiting.clear();
  };
  for (const std::string& path : paths) {
    MappedFile file(path);
    std::optional<TokenLayout> layout = token_layout(file, token_type);
    sources.push_back({path, !layout, layout ? layout->stamp : std::nullopt});
    const TextEncoding encoding = encoding_of(file.bytes());
    if (!layout && text.tokenizer.empty() && encoding.is_utf8() && !names_records(path)) {
      layout = {kBytes, encoding.mark_bytes};
      layout->notice = plain_text_notice(file.bytes(), path);
    }
    if (layout) {
      encode_waiting();
      if (notices.empty() && !layout->notice.empty()) notices.push_back(layout->notice);
      add({std::move(file), *layout, vocab});
      continue;
    }
    waiting.push_back(path);
    encoded_bytes += file.size();
    if (encoded_bytes > kMostTextEncoded) {
      throw std::invalid_argument(
          fmt::format("with '{}' the text has {} bytes, but at most {} are encoded at start-up; "
                      "make a token file with `stagecraft tokenize`",
                      path, encoded_bytes, kMostTextEncoded));
    }
  }
  encode_waiting();
}

Corpus Corpus::open(const std::vector<std::string>& paths, std::int64_t vocab, std::uint64_t key,
                    const TextOptions& text, std::string_view token_type) {
  const auto files = std::make_shared<Files>();
  Corpus corpus;
  corpus.files_ = files;
  corpus.vocab_ = vocab;
  corpus.key_ = key;
  if (paths == std::vector<std::string>{"synthetic"}) {
    corpus.size_ = kSyntheticTokens;
    corpus.name_ = "random tokens";
    return corpus;
  }

  const std::vector<std::string> names = data_files(paths);
  corpus.name_ = fmt::format("'{}'", names.at(0));
  if (names.size() > 1) corpus.name_ += fmt::format(" with {} more", names.size() - 1);
  refuse_stale_shards(names);
  files->add_all(names, vocab, text, token_type);
  corpus.size_ = files->ends.back();

  const std::int64_t checked = std::min(corpus.size_, kTokensCheckedAtOnce);
  std::vector<std::int32_t> piece(std::min(kPiece, checked));
  for (std::int64_t first = 0; first < checked; first += kPiece) {
    corpus.read(first, std::span(piece).first(std::min(kPiece, checked - first)));
  }
  return corpus;
}

std::string Corpus::formats() const {
  std::set<std::string> formats;
  for (const TokenFile& file : files_->files) formats.insert(file.format());
  return fmt::format("{}", fmt::join(formats, "; "));
}

std::string Corpus::fingerprint() const {
  if (is_synthetic()) return name_;
  std::vector<std::int32_t> piece(kPiece);
  const std::int64_t stride = std::max(kPiece, size_ / (kTokensCheckedAtOnce / kPiece));
  std::uint64_t hash = 0;
  for (std::int64_t first = 0; first < size_; first += stride) {
    const std::span tokens = std::span(piece).first(std::min(kPiece, size_ - first));
    read(first, tokens);
    hash = XXH3_64bits_withSeed(tokens.data(), tokens.size_bytes(), hash);
  }
  return fmt::format("{} tokens with the hash {:016x}", size_, hash);
}

Corpus Corpus::part(std::int64_t first, std::int64_t count, const std::string& name) const {
  Corpus part = *this;
  part.first_ += first;
  part.size_ = count;
  part.name_ = fmt::format("{} of {}", name, name_);
  return part;
}

void Corpus::read(std::int64_t first, std::span<std::int32_t> out) const {
  std::int64_t position = first_ + first;
  if (is_synthetic()) {
    for (std::int32_t& token : out)
      token = static_cast<std::int32_t>(random_bits(key_, position++) % vocab_);
    return;
  }
  while (!out.empty()) {
    const auto end = std::ranges::upper_bound(files_->ends, position);
    const TokenFile& file = files_->files.at(end - files_->ends.begin());
    const std::int64_t count = std::min(std::ssize(out), *end - position);
    const std::int64_t in_file = file.size() - (*end - position);
    if (!file.read(in_file, out.first(count))) {
      const std::string token = file.first_outside(in_file, out[0]);
      const std::int64_t seen = std::int64_t{static_cast<std::uint32_t>(out[0])} + 1;
      throw std::invalid_argument(
          fmt::format("{}, but the vocabulary has ids 0 to {}; {}", token, vocab_ - 1,
                      remedy_for(std::max<std::uint64_t>(files_->needed_vocab(), seen), vocab_)));
    }
    out = out.subspan(count);
    position += count;
  }
}

}  // namespace stagecraft
