#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/data/text_encoder.h"
#include "runtime/data/token_file.h"

namespace stagecraft {

// A stream of tokens: files one after another, or random ones. Copies share the files.
class Corpus {
 public:
  // A file as the user gave it.
  struct Source {
    std::string path;
    bool is_text = false;
    std::optional<TokenStamp> stamp;
  };

  // The one path "synthetic" gives random tokens, drawn from `key`. Checks the files, and up to a
  // limit their tokens too, so that most bad input shows before a run starts. Token files and bytes
  // of text are read in place; other text is encoded now, into memory. `token_type` is that
  // of token files with no header, or empty.
  static Corpus open(const std::vector<std::string>& paths, std::int64_t vocab, std::uint64_t key,
                     const TextOptions& text = {}, std::string_view token_type = "");

  std::int64_t size() const { return size_; }
  bool is_synthetic() const { return !files_; }
  // Whether some text was read without a tokenizer.
  bool has_bytes() const { return files_ && files_->has_bytes; }
  // Those of its files, as people read them. Not for synthetic data.
  std::string formats() const;
  std::vector<std::string> notices() const;
  std::vector<Source> sources() const;
  const std::string& name() const { return name_; }

  // Changes with the tokens, and not with the files that hold them. Of a large corpus, only some
  // stretches are read.
  std::string fingerprint() const;

  Corpus part(std::int64_t first, std::int64_t count, const std::string& name) const;
  // Throws std::invalid_argument for a token outside the vocabulary, and std::runtime_error if a
  // file that is read in place has changed.
  void read(std::int64_t first, std::span<std::int32_t> out) const;

 private:
  struct Files {
    std::vector<TokenFile> files;
    std::vector<std::int64_t> ends;  // each one's, in tokens from the start of the first
    bool has_bytes = false;
    std::vector<std::string> notices;
    std::vector<Source> sources;

    void add(TokenFile file);
    // Enough for all of the files, as far as a bounded search can tell.
    std::uint64_t needed_vocab() const;
    void add_all(const std::vector<std::string>& paths, std::int64_t vocab, const TextOptions& text,
                 std::string_view token_type);
  };

  std::shared_ptr<const Files> files_;
  std::int64_t vocab_ = 0;
  std::uint64_t key_ = 0;
  std::int64_t first_ = 0;
  std::int64_t size_ = 0;
  std::string name_;
};

}  // namespace stagecraft
