#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <optional>
#include <stdexcept>

#include "launch/command.h"
#include "launch/flags/device_flags.h"
#include "launch/flags/saved_model_flags.h"
#include "launch/standard_output.h"
#include "model/files/generation_config.h"
#include "model/files/safetensors.h"
#include "model/tokenizer/tokenizer.h"
#include "runtime/inference/generator.h"
#include "runtime/inference/sampler.h"
#include "runtime/output/output_file.h"

namespace stagecraft {
namespace {

using Ids = Tokenizer::Ids;

// How a model's tokens spell text: through a tokenizer, or as bytes.
class Spelling {
 public:
  Spelling(const SavedChoice& saved, Ids end_tokens)
      : vocab_(saved.config.vocab), ends_(std::move(end_tokens)) {
    if (!saved.tokenizer.empty()) {
      tokenizer_.emplace(saved.tokenizer);
      const std::optional<std::int32_t> end = tokenizer_->end_of_text();
      if (end) ends_.push_back(*end);  // training ends records with it
      for (const std::string& notice : tokenizer_->notices())
        fmt::print(stderr, "note: {}\n", notice);
    } else if (saved.reads_bytes()) {
      ends_.clear();
    } else {
      throw std::invalid_argument(fmt::format(
          "'{}' has no tokenizer, and its {} tokens cannot be spelt without one; give the one that "
          "made them with --tokenizer, or `--tokenizer bytes`",
          saved.folder, vocab_));
    }
  }

  // Of the tokens that can be spelt: a vocabulary may be padded beyond them.
  std::int64_t count() const { return std::min(vocab_, tokenizer_ ? tokenizer_->size() : 256); }
  bool ends_text(std::int32_t token) const { return std::ranges::count(ends_, token) > 0; }

  std::string text_of(std::int32_t token) const {
    return tokenizer_ ? tokenizer_->decode({&token, 1}) : std::string(1, static_cast<char>(token));
  }

  // Never empty, since a model must start from something.
  Ids ids_of(const std::string& prompt) const {
    Ids ids;
    if (tokenizer_) {
      ids = tokenizer_->encode(prompt);
      ids.resize(ids.size() - tokenizer_->suffix().size());
      const std::optional<std::int32_t> end = tokenizer_->end_of_text();
      if (ids.empty() && end) ids = {*end};
    } else {
      for (const unsigned char byte : prompt) ids.push_back(byte);
    }
    if (ids.empty()) return prompt.empty() ? ids_of("\n") : Ids{0};
    if (std::ranges::max(ids) < vocab_) return ids;
    throw std::invalid_argument(fmt::format(
        "the prompt has the token {}, but the model's vocabulary is {}; change --prompt, or give "
        "the model's own --tokenizer",
        std::ranges::max(ids), vocab_));
  }

 private:
  std::int64_t vocab_;
  Ids ends_;
  std::optional<Tokenizer> tokenizer_;
};

class GenerateCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    model_.declare(flags);
    flags.section("Sample");
    flags.add("--prompt", &prompt_, "the text to continue");
    flags.add("--tokens", &tokens_, "the most to add; an end-of-text token stops it sooner")
        .at_least(1)
        .at_most(1 << 24);
    flags.add("--temperature", &sampling_.temperature, "0 always takes the likeliest token")
        .at_least(0);
    flags.add("--top-k", &sampling_.top_k, "draw from so many of the likeliest; 0 for all")
        .at_least(0);
    flags.add("--seed", &seed_, "the same one gives the same text");
    flags
        .add("--context", &context_,
             "the most tokens that the model sees; by default as it was trained")
        .at_least(1);
    flags.add("--json", &json_, "print one JSON object, with the text and its tokens");
    flags.add("--logits", &logits_path_, "a safetensors file for the logits behind each new token")
        .writes(FileKind::logits);
    device_.declare(flags);
  }

  void run(ProcessGroup& group) override {
    const SavedChoice saved = model_.resolve();
    const GenerationConfig generation = read_generation_config(saved.folder);
    const Spelling spelling(saved, generation.end_tokens);
    if (!generation.sampling.empty()) {
      fmt::print(stderr, "note: tokens are drawn by --temperature and --top-k, not by {}'s {}\n",
                 kGenerationConfigName, fmt::join(generation.sampling, ", "));
    }
    const Ids prompt = spelling.ids_of(prompt_);
    const std::int64_t context = context_for(saved, std::ssize(prompt));
    sampling_.seed = static_cast<std::uint64_t>(seed_);

    const Compute compute = open_compute(group, device_.resolve());
    const Model model(saved.config, {.dtype = compute.dtype});
    const auto weights = open_saved_weights(saved.folder, model);
    KernelContext kernels(group, compute, model);
    for (const std::string& warning : kernels.warnings())
      fmt::print(stderr, "WARNING: {}\n", warning);
    Generator generator(kernels, model, *weights, context);
    continue_text(generator, spelling, prompt);
    for (const std::string& fallback : kernels.fallbacks())
      fmt::print(stderr, "note: {}\n", fallback);
  }

 private:
  std::int64_t context_for(const SavedModel& saved, std::int64_t prompt) const {
    const std::int64_t context = context_.value_or(saved.context);
    if (context > saved.config.positions) {
      throw std::invalid_argument(fmt::format(
          "--context is {}, but the model is made for only {} positions; give that or less",
          context, saved.config.positions));
    }
    if (prompt > context) {
      fmt::print(stderr, "note: the model sees only the last {} of the prompt's {} tokens\n",
                 context, prompt);
    }
    return std::min(context, prompt + tokens_);
  }

  void continue_text(Generator& generator, const Spelling& spelling, const Ids& prompt) {
    using Clock = std::chrono::steady_clock;
    const Clock::time_point start = Clock::now();
    std::string text;
    Ids ids;
    std::string all_logits;
    for (Ids next = prompt; std::ssize(ids) < tokens_; next = {ids.back()}) {
      const std::span<const float> logits = generator.extend(next).first(spelling.count());
      ids.push_back(sample_token(logits, sampling_, std::ssize(ids)));
      if (!logits_path_.empty())
        all_logits.append(reinterpret_cast<const char*>(logits.data()), logits.size_bytes());
      if (ids.size() == 1) show(prompt_);
      if (spelling.ends_text(ids.back())) break;
      const std::string piece = spelling.text_of(ids.back());
      show(piece);
      text += piece;
    }
    show("\n");
    if (!logits_path_.empty()) {
      all_logits.insert(
          0, safetensors_header({{"logits", {std::ssize(ids), spelling.count()}}}, DType::fp32));
      write_output(logits_path_, all_logits);
    }
    if (!json_) return;
    const nlohmann::ordered_json result = {
        {"prompt", prompt_},
        {"text", text},
        {"prompt_ids", prompt},
        {"ids", ids},
        {"tokens_per_second",
         ids.size() / std::chrono::duration<double>(Clock::now() - start).count()}};
    print_out("{}\n", result.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
  }

  void show(const std::string& text) const {
    if (json_) return;
    write_standard_output(text);
    check_standard_output();
  }

  SavedModelFlags model_;
  DeviceFlags device_;
  std::string prompt_;
  std::int64_t tokens_ = 200;
  Sampling sampling_{.temperature = 0.8, .top_k = 50};
  std::int64_t seed_ = 0;
  std::optional<std::int64_t> context_;
  bool json_ = false;
  std::string logits_path_;
};

}  // namespace

std::unique_ptr<Command> make_generate_command() { return std::make_unique<GenerateCommand>(); }

}  // namespace stagecraft
