#include "runtime/inference/continuation.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <stdexcept>
#include <utility>

#include "model/files/hugging_face.h"
#include "model/files/safetensors.h"

namespace stagecraft {

PromptContinuer::PromptContinuer(const SavedModel& saved, const std::string& tokenizer,
                                 ContinuationRequest request)
    : request_(std::move(request)), context_(request_.context.value_or(saved.context)) {
  const std::int64_t vocab = saved.config.vocab;
  const GenerationConfig generation = read_generation_config(saved.folder);
  if (!tokenizer.empty()) {
    notices_ = tokenizer_.emplace(tokenizer).notices();
    end_tokens_ = generation.end_tokens;
    // Training ends each record with this token, whatever the generation config says.
    if (const auto end = tokenizer_->end_of_text()) end_tokens_.push_back(*end);
  } else if (!saved.reads_bytes()) {
    throw std::invalid_argument(fmt::format(
        "'{}' has no tokenizer, and its {} tokens cannot be spelt without one; give the one that "
        "made them with --tokenizer, or `--tokenizer bytes`",
        saved.folder, vocab));
  }
  decodable_ = std::min(vocab, tokenizer_ ? tokenizer_->size() : 256);
  if (!generation.sampling.empty()) {
    notices_.push_back(fmt::format("tokens are drawn by --temperature and --top-k, not by {}'s {}",
                                   kGenerationConfigName, fmt::join(generation.sampling, ", ")));
  }

  prompt_ids_ = encode(request_.prompt);
  if (std::ranges::max(prompt_ids_) >= vocab) {
    throw std::invalid_argument(fmt::format(
        "the prompt has the token {}, but the model's vocabulary is {}; change --prompt, or give "
        "the model's own --tokenizer",
        std::ranges::max(prompt_ids_), vocab));
  }
  if (context_ > saved.config.positions) {
    throw std::invalid_argument(fmt::format(
        "--context is {}, but the model is made for only {} positions; give that or less", context_,
        saved.config.positions));
  }
  if (std::ssize(prompt_ids_) > context_) {
    notices_.push_back(fmt::format("the model sees only the last {} of the prompt's {} tokens",
                                   context_, prompt_ids_.size()));
  }
  context_ = std::min(context_, std::ssize(prompt_ids_) + request_.tokens);
}

// The result is never empty, because a model needs a token to start from.
Tokenizer::Ids PromptContinuer::encode(const std::string& prompt) const {
  Tokenizer::Ids ids;
  if (tokenizer_) {
    ids = tokenizer_->encode(prompt);
    ids.resize(ids.size() - tokenizer_->suffix().size());
    const std::optional<std::int32_t> end = tokenizer_->end_of_text();
    if (ids.empty() && end) ids = {*end};
  } else {
    for (const unsigned char byte : prompt) ids.push_back(byte);
  }
  if (ids.empty()) return prompt.empty() ? encode("\n") : Tokenizer::Ids{0};
  return ids;
}

Continuation PromptContinuer::run(Generator& generator,
                                  const std::function<void(const std::string&)>& show) const {
  const auto start = std::chrono::steady_clock::now();
  Continuation result;
  Tokenizer::Ids& ids = result.ids;
  for (Tokenizer::Ids next = prompt_ids_; std::ssize(ids) < request_.tokens; next = {ids.back()}) {
    const std::span<const float> logits = generator.extend(next).first(decodable_);
    const std::int32_t token = sample_token(logits, request_.sampling, std::ssize(ids));
    ids.push_back(token);
    if (request_.keeps_logits)
      result.logits.append(reinterpret_cast<const char*>(logits.data()), logits.size_bytes());
    if (ids.size() == 1) show(request_.prompt);
    if (std::ranges::count(end_tokens_, token) > 0) break;
    const std::string piece =
        tokenizer_ ? tokenizer_->decode({&token, 1}) : std::string(1, static_cast<char>(token));
    show(piece);
    result.text += piece;
  }
  if (request_.keeps_logits) {
    result.logits.insert(
        0, safetensors_header({{"logits", {std::ssize(ids), decodable_}}}, DType::fp32));
  }
  result.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return result;
}

}  // namespace stagecraft
