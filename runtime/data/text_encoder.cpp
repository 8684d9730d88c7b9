#include "runtime/data/text_encoder.h"

#include <fmt/core.h>

#include <algorithm>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <stdexcept>
#include <thread>

#include "runtime/data/records.h"
#include "runtime/data/text_reader.h"

namespace stagecraft {
namespace {

void append(const Tokenizer::Ids& more, Tokenizer::Ids& ids) {
  ids.insert(ids.end(), more.begin(), more.end());
}

}  // namespace

struct TextEncoder::Counts {
  std::int64_t documents = 0;  // the documents that end in the piece
  RecordCounts records;
};

// Each thread reads a piece, encodes it, and waits for its turn at the sink. A failure too waits
// its turn, so the one that is reported is the first in the files.
class TextEncoder::Run {
 public:
  Run(const TextEncoder& encoder, const std::vector<std::string>& paths, const Sink& sink)
      : encoder_(encoder), paths_(paths), sink_(sink) {}

  void work() {
    Ids ids;
    for (bool going = true; going;) {
      Task task = take();
      ids.clear();
      attempt(task.failure, [&] {
        if (task.piece) task.counts = encoder_.append_piece(*task.path, *task.piece, ids);
      });
      going = deliver(task, ids);
    }
  }

  Summary result() const {
    if (failure_) std::rethrow_exception(failure_);
    Summary summary = summary_;
    if (records_.skipped > 0) {
      summary.notices.push_back(
          fmt::format("skipped {} record{} whose text is null or NaN, the first in '{}'",
                      records_.skipped, records_.skipped == 1 ? "" : "s", *first_skipping_));
    }
    if (records_.mended > 0) {
      summary.notices.push_back(
          fmt::format("the text of {} record{} has half of a surrogate pair, read as U+FFFD",
                      records_.mended, records_.mended == 1 ? "" : "s"));
    }
    return summary;
  }

 private:
  struct Task {
    std::int64_t turn = 0;
    const std::string* path = nullptr;
    std::optional<TextPiece> piece;  // empty once all files have been read
    Counts counts;
    std::exception_ptr failure;
  };

  template <typename Work>
  static void attempt(std::exception_ptr& failure, const Work& work) {
    try {
      if (!failure) work();
    } catch (...) {
      failure = std::current_exception();
    }
  }

  Task take() {
    const std::scoped_lock lock(reading_);
    Task task{.turn = taken_++};
    attempt(task.failure, [&] {
      while (!task.piece && file_ < paths_.size()) {
        const std::string* path = task.path = &paths_[file_];
        if (!reader_) {
          reader_.emplace(
              *path, encoder_.options_.block_bytes,
              [this, path](std::string_view text) { return encoder_.last_cut(*path, text); });
        }
        task.piece = reader_->next();
        if (task.piece) break;
        reader_.reset();
        ++file_;
      }
    });
    if (task.failure) file_ = paths_.size();
    return task;
  }

  bool deliver(const Task& task, const Ids& ids) {
    std::unique_lock lock(delivering_);
    turn_ended_.wait(lock, [&] { return delivered_ == task.turn; });
    if (!failure_) failure_ = task.failure;
    attempt(failure_, [&] {
      if (!task.piece) return;
      sink_(ids, task.piece->bytes_read);
      summary_.documents += task.counts.documents;
      if (records_.skipped == 0) first_skipping_ = task.path;
      records_.skipped += task.counts.records.skipped;
      records_.mended += task.counts.records.mended;
      if (!task.piece->is_first || !summary_.notices.empty() || encoder_.has_records(*task.path))
        return;
      if (std::string notice = plain_text_notice(task.piece->text, *task.path); !notice.empty())
        summary_.notices.push_back(std::move(notice));
    });
    ++delivered_;
    turn_ended_.notify_all();
    return task.piece && !failure_;
  }

  const TextEncoder& encoder_;
  const std::vector<std::string>& paths_;
  const Sink& sink_;

  std::mutex reading_;
  std::size_t file_ = 0;
  std::optional<TextReader> reader_;
  std::int64_t taken_ = 0;

  std::mutex delivering_;
  std::condition_variable turn_ended_;
  std::int64_t delivered_ = 0;
  Summary summary_;
  RecordCounts records_;
  const std::string* first_skipping_ = nullptr;
  std::exception_ptr failure_;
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
  if (!tokenizer_) return std::nullopt;
  return tokenizer_->digest(vocab());
}

TextEncoder::Summary TextEncoder::encode(const std::vector<std::string>& paths,
                                         const Sink& sink) const {
  Run run(*this, paths, sink);
  {
    std::vector<std::jthread> helpers;
    for (int thread = 1; thread < options_.threads; ++thread)
      helpers.emplace_back([&] { run.work(); });
    run.work();
  }
  Summary summary = run.result();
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

TextEncoder::Counts TextEncoder::append_piece(const std::string& path, const TextPiece& piece,
                                              Ids& ids) const {
  if (!has_records(path)) {
    if (piece.is_first) append(before_, ids);
    append_text(piece.text, ids);
    if (piece.is_last) append(after_file_, ids);
    return {.documents = piece.is_last ? 1 : 0};
  }
  if (!after_record_) {
    throw std::invalid_argument(
        fmt::format("the tokenizer '{}' has no end-of-text token to put between the records of "
                    "'{}'; choose one with `stagecraft tokenize --separator`",
                    options_.tokenizer, path));
  }
  Counts counts;
  counts.records =
      visit_records(piece.text, options_.field, path, piece.line, [&](std::string_view text) {
        append(before_, ids);
        append_text(text, ids);
        append(*after_record_, ids);
        ++counts.documents;
      });
  return counts;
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
