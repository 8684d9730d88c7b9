#include "runtime/data/text_encoder.h"

#include <fmt/core.h>

#include <algorithm>
#include <deque>
#include <future>
#include <stdexcept>

#include "runtime/data/records.h"
#include "runtime/data/text_reader.h"

namespace stagecraft {
namespace {

void append(const Tokenizer::Ids& more, Tokenizer::Ids& ids) {
  ids.insert(ids.end(), more.begin(), more.end());
}

}  // namespace

// What one piece of a file comes to.
struct TextEncoder::Encoded {
  std::string path;
  std::int64_t bytes_read = 0;
  Ids ids;
  RecordCounts counts;
  std::string notice;
};

TextEncoder::TextEncoder(TextOptions options) : options_(std::move(options)) {
  std::optional<std::int32_t> separator = '\n';
  if (!options_.tokenizer.empty()) {
    tokenizer_.emplace(options_.tokenizer);
    before_ = tokenizer_->prefix();
    after_file_ = tokenizer_->suffix();
    separator =
        options_.separator ? tokenizer_->id_of(*options_.separator) : tokenizer_->end_of_text();
  }
  Ids separated = after_file_;
  if (options_.separator != "") {
    if (!separator && !options_.separator) return;
    if (!separator) {
      throw std::invalid_argument(
          fmt::format("--separator is '{}', but must be one token of '{}', or `none`",
                      *options_.separator, options_.tokenizer));
    }
    if (separated.empty() || separated.back() != separator) separated.push_back(*separator);
  }
  after_record_ = separated;
  if (options_.separator) after_file_ = separated;
}

std::optional<TokenizerDigest> TextEncoder::digest() const {
  return tokenizer_ ? std::optional(tokenizer_->digest(vocab())) : std::nullopt;
}

// This thread reads the pieces and delivers their tokens, while other threads encode them.
TextEncoder::Summary TextEncoder::encode(const std::vector<std::string>& paths,
                                         const Sink& sink) const {
  Summary summary;
  RecordCounts records;
  std::string first_skipping;
  std::deque<std::future<Encoded>> pending;
  const auto deliver_all_but = [&](int count) {
    for (; std::ssize(pending) > count; pending.pop_front()) {
      const Encoded piece = pending.front().get();
      sink(piece.ids, piece.bytes_read);
      summary.documents += piece.counts.documents;
      if (records.skipped == 0) first_skipping = piece.path;
      records.skipped += piece.counts.skipped;
      records.mended += piece.counts.mended;
      if (summary.notices.empty() && !piece.notice.empty()) summary.notices.push_back(piece.notice);
    }
  };
  const auto policy = options_.threads > 1 ? std::launch::async : std::launch::deferred;
  try {
    for (const std::string& path : paths) {
      TextReader reader(path, options_.block_bytes);
      while (auto piece = reader.next([&](auto text) { return last_cut(path, text); })) {
        deliver_all_but(options_.threads - 1);
        pending.push_back(
            std::async(policy, &TextEncoder::encode_piece, this, path, std::move(*piece)));
      }
    }
  } catch (const std::invalid_argument&) {
    // Unless a piece itself has just failed, the pending ones may hold an earlier fault.
    if (pending.empty() || pending.front().valid()) deliver_all_but(0);
    throw;
  }
  deliver_all_but(0);

  if (records.skipped > 0) {
    summary.notices.push_back(
        fmt::format("skipped {} record{} whose text is null or NaN, the first in '{}'",
                    records.skipped, records.skipped == 1 ? "" : "s", first_skipping));
  }
  if (records.mended > 0) {
    summary.notices.push_back(
        fmt::format("the text of {} record{} has half of a surrogate pair, read as U+FFFD",
                    records.mended, records.mended == 1 ? "" : "s"));
  }
  if (tokenizer_) std::ranges::copy(tokenizer_->notices(), std::back_inserter(summary.notices));
  return summary;
}

bool TextEncoder::has_records(const std::string& path) const {
  return options_.records.value_or(names_records(path));
}

std::size_t TextEncoder::last_cut(const std::string& path, std::string_view text) const {
  if (has_records(path)) return text.find_last_of("\r\n") + 1;
  return tokenizer_ ? tokenizer_->last_cut(text) : text.size();
}

TextEncoder::Encoded TextEncoder::encode_piece(const std::string& path,
                                               const TextPiece& piece) const {
  Encoded result{path, piece.bytes_read};
  Ids& ids = result.ids;
  if (!has_records(path)) {
    if (piece.is_first) append(before_, ids);
    append_text(piece.text, ids);
    if (piece.is_last) append(after_file_, ids);
    result.counts.documents = piece.is_last ? 1 : 0;
    if (piece.is_first) result.notice = plain_text_notice(piece.text, path);
    return result;
  }
  if (!after_record_) {
    throw std::invalid_argument(
        fmt::format("the tokenizer '{}' has no end-of-text token to put between the records of "
                    "'{}'; choose one with `stagecraft tokenize --separator`",
                    options_.tokenizer, path));
  }
  result.counts = visit_records(piece.text, options_.field, path, piece.line, [&](auto text) {
    append(before_, ids);
    append_text(text, ids);
    append(*after_record_, ids);
  });
  return result;
}

void TextEncoder::append_text(std::string_view text, Ids& ids) const {
  if (tokenizer_) return tokenizer_->append_ids(text, ids);
  for (const unsigned char byte : text) ids.push_back(byte);
}

std::string plain_text_notice(std::string_view start, const std::string& path) {
  start = start.substr(0, 1 << 16);
  const std::size_t end = start.find_first_of("\r\n");
  if (start.starts_with("{\"") && start.substr(0, end).ends_with('}')) {
    return fmt::format(
        "'{}' looks like JSONL, but is read as plain text; name it .jsonl, or give "
        "`tokenize` --format jsonl",
        path);
  }
  if (end == std::string_view::npos || start[end] == '\n') return "";
  const bool is_crlf = start.substr(end).starts_with("\r\n");
  return fmt::format("'{}' has {} line ends, which count as text; `{}` makes them LF", path,
                     is_crlf ? "CRLF" : "CR", is_crlf ? "dos2unix" : "mac2unix");
}

}  // namespace stagecraft
