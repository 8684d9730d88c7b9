#include "launch/command.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <stdexcept>

#include "launch/flags/output_flags.h"
#include "launch/progress_bar.h"
#include "launch/standard_output.h"
#include "runtime/data/paths.h"
#include "runtime/data/text_encoder.h"
#include "runtime/data/token_formats.h"
#include "runtime/data/token_writer.h"
#include "runtime/output/destination.h"
#include "runtime/placement/cores.h"
#include "runtime/units.h"

namespace stagecraft {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<std::string>;

// Nothing, if one is a pipe. A missing file shows here, and not after hours of work on the others.
std::optional<std::int64_t> total_size(const Paths& paths) {
  std::int64_t total = 0;
  bool known = true;
  for (const std::string& path : paths) {
    std::error_code ignored;
    if (path == "-" || fs::is_other(path, ignored)) {
      known = false;
    } else {
      total += MappedFile(path).size();
    }
  }
  return known ? std::optional(total) : std::nullopt;
}

// The files that exist, and that a shard would replace if the tokens reached it.
std::vector<Output> shards_in_the_way(const TokenWriter& writer) {
  std::vector<Output> shards;
  std::error_code ignored;
  for (const fs::path& file :
       fs::directory_iterator(fs::absolute(writer.shard_name(0)).parent_path(), ignored)) {
    const std::string stem = file.stem();
    const std::string shard =
        writer.shard_name(std::strtoull(stem.c_str() + (stem.rfind('_') + 1), nullptr, 10));
    if (fs::path(shard).filename() == file.filename())
      shards.push_back({"a shard of --out", shard, FileKind::tokens});
  }
  return shards;
}

class TokenizeCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    flags_ = &flags;
    flags.add("TEXT", &inputs_, "text or JSONL files, patterns for them, or - for standard input");
    flags.add("--tokenizer", &text_.tokenizer,
              "a tokenizer.json, or a folder with that or with vocab.json and merges.txt");
    flags.add("--out", &out_, "the llm.c token file to write").writes(FileKind::tokens);
    flags
        .add("--shard-tokens", &shard_tokens_,
             "write NAME_000000.bin and so on, with this many tokens in each")
        .at_least(1)
        .at_most(kMostLlmcTokens);
    flags.add("--format", &format_, "of the files; `auto` goes by their names")
        .one_of({"auto", "text", "jsonl"});
    flags.add("--text-field", &text_.field, "the field of a JSONL record that has its text");
    flags.add("--separator", &separator_,
              "the token after every document, or `none`; by default the end-of-text token, "
              "after JSONL records only");
    flags.add("--threads", &threads_, "by default one for each core").at_least(1).at_most(1024);
    flags.add("--json", &json_, "print one JSON object at the end");
  }

  void run(ProcessGroup& /*group*/) override {
    require(!inputs_.empty(), "TEXT", "give text or JSONL files after the flags");
    require(!text_.tokenizer.empty(), "--tokenizer", "give a Hugging Face model's folder");
    require(!out_.empty(), "--out", "name a token file to write, such as tokens.bin");
    const Paths files = data_files(inputs_);
    const std::optional<std::int64_t> total = total_size(files);
    const TextEncoder encoder(text_options());
    const std::string out = checked_output();
    TokenWriter writer(out, encoder.vocab(), shard_tokens_.value_or(0), encoder.digest());
    // No text has twice as many tokens as bytes.
    if (shard_tokens_ || !total || *total > kMostLlmcTokens / 2)
      check_outputs(shards_in_the_way(writer), inputs_of(*flags_));

    std::optional<ProgressBar> bar(total);
    TextEncoder::Summary summary =
        encoder.encode(files, [&](std::span<const std::int32_t> ids, std::int64_t bytes) {
          writer.write(ids);
          tokens_ += std::ssize(ids);
          bar->show(bytes_ += bytes);
        });
    if (tokens_ == 0 || bytes_ == 0) {
      throw std::invalid_argument(fmt::format("there is no text in '{}'{}; check the path",
                                              files[0],
                                              files.size() > 1 ? " or the other files" : ""));
    }
    const Paths written = writer.finish();
    const double seconds = bar->seconds();
    bar.reset();

    const std::string next = writer.shard_name(written.size());
    if (written[0] == writer.shard_name(0) && fs::exists(next)) {
      summary.notices.push_back(fmt::format(
          "'{}' is from an earlier run, and `train` refuses it; move it and any later shards away",
          next));
    }
    const std::string other = written[0] == out ? writer.shard_name(0) : out;
    if (fs::exists(other)) {
      summary.notices.push_back(
          fmt::format("'{}' is left as it was, and the new tokens are in '{}'", other, written[0]));
    }
    for (const std::string& notice : summary.notices) fmt::print(stderr, "note: {}\n", notice);
    report(written, writer.width(), encoder.vocab(), summary.documents, seconds);
  }

 private:
  static void require(bool given, const char* name, const char* remedy) {
    if (!given) throw std::invalid_argument(fmt::format("{} is missing; {}", name, remedy));
  }

  TextOptions text_options() const {
    TextOptions options = text_;
    if (format_ != "auto") options.records = format_ == "jsonl";
    if (!separator_.empty()) options.separator = separator_ == "none" ? "" : separator_;
    options.threads = threads_.value_or(static_cast<int>(own_cores().size()));
    return options;
  }

  // The header is written last, which a stream does not allow. A link is followed here, so that
  // all shards go to the disk that it leads to.
  std::string checked_output() const {
    const Destination destination(out_);
    if (destination.is_stream() || !index_beside(out_).empty()) {
      throw std::invalid_argument(fmt::format(
          "--out names '{}', which is {}, but must be a file of its own; choose another path", out_,
          destination.is_stream() ? "a pipe or a device" : "half of a Megatron pair"));
    }
    return fs::is_symlink(out_) ? destination.path.string() : out_;
  }

  void report(const Paths& written, int width, std::int64_t vocab, std::int64_t documents,
              double seconds) const {
    if (json_) {
      const nlohmann::ordered_json json = {{"files", written},       {"tokens", tokens_},
                                           {"token_bytes", width},   {"vocab", vocab},
                                           {"documents", documents}, {"text_bytes", bytes_},
                                           {"seconds", seconds}};
      return print_out("{}\n", json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
    }
    print_out("wrote {} tokens of {} bits to '{}'{}, from {} document{} ({}) in {}\n", tokens_,
              8 * width, written[0],
              written.size() > 1 ? fmt::format(" and {} more", written.size() - 1) : "", documents,
              documents == 1 ? "" : "s", format_bytes(bytes_), format_seconds(seconds));
  }

  const Flags* flags_ = nullptr;
  Paths inputs_;
  TextOptions text_;
  std::string out_;
  std::optional<std::int64_t> shard_tokens_;
  std::string format_ = "auto";
  std::string separator_;
  std::optional<int> threads_;
  bool json_ = false;

  std::int64_t tokens_ = 0;
  std::int64_t bytes_ = 0;
};

}  // namespace

std::unique_ptr<Command> make_tokenize_command() { return std::make_unique<TokenizeCommand>(); }

}  // namespace stagecraft
