#include "launch/flags/model_flags.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>
#include <numeric>
#include <stdexcept>

#include "model/files/hugging_face.h"
#include "model/tokenizer/tokenizer.h"
#include "runtime/checkpoint/saved_model.h"
#include "runtime/checkpoint/saved_run.h"

namespace stagecraft {
namespace {

constexpr double kFineTuningRate = 5e-5;

std::string preset_names() {
  std::vector<std::string_view> names;
  for (const Preset& preset : presets()) names.push_back(preset.name);
  return fmt::format("{}", fmt::join(names, ", "));
}

std::int64_t usual_mlp_width(const ModelConfig& config, const ModelConfig& preset) {
  if (!config.is_llama()) return 4 * config.hidden;
  // Three matrices of 8/3 the hidden size have as many weights as GPT-2's two.
  return round_up(preset.is_llama() ? ceil_div(preset.mlp_width * config.hidden, preset.hidden)
                                    : ceil_div(8 * config.hidden, 3),
                  64);
}

}  // namespace

void ModelFlags::declare(Flags& flags) {
  constexpr double kLargest = 1 << 24;
  flags.section("Model");
  flags
      .add("--model", &model_,
           fmt::format("a Hugging Face folder, a checkpoint, or one of {}; by default the first",
                       preset_names()))
      .stored();
  flags.add("--layers", &layers_, "transformer blocks, in place of the preset's")
      .at_least(1)
      .stored();
  flags.add("--hidden", &hidden_, "hidden size").at_least(1).at_most(kLargest).stored();
  flags.add("--heads", &heads_, "attention heads").at_least(1).stored();
  flags.add("--vocab", &vocab_, "vocabulary size").at_least(1).stored();
  flags.add("--mlp-width", &mlp_width_, "by default in the preset's proportion to the hidden size")
      .at_least(1)
      .stored();
  flags.add("--family", &family_, "the kind of block; by default the preset's")
      .one_of({"gpt2", "llama"})
      .stored();
  flags.add("--kv-heads", &kv_heads_, "Llama's heads of keys and values").at_least(1).stored();
  flags.add("--head-size", &head_size_, "Llama's; by default the hidden size over the heads")
      .at_least(1)
      .stored();
  flags.add("--rope-theta", &rope_theta_, "the base of Llama's rotary frequencies")
      .at_least(1)
      .stored();
  flags.add("--head", &head_, "whether the head uses the embedding's weights")
      .one_of({"tied", "untied"})
      .stored();
  flags
      .add("--tokenizer", &tokenizer_,
           "a folder or tokenizer.json, or `bytes`; by default the model folder's, or bytes")
      .stored();
  flags.add("--seq", &seq_, "tokens in a sample; by default the preset's, or a folder's up to 2048")
      .at_least(1)
      .at_most(kLargest)
      .stored();
  flags
      .add("--microbatch-size", &microbatch_size_,
           "samples in a microbatch; by default up to 16k tokens on a GPU, and 1 or 2 on a CPU")
      .at_least(1)
      .at_most(kLargest)
      .stored();
}

ModelChoice ModelFlags::resolve() const {
  const auto preset =
      model_.empty() ? presets().begin() : std::ranges::find(presets(), model_, &Preset::name);
  const bool is_preset = preset != presets().end();
  std::error_code ignored;
  if (!is_preset && !std::filesystem::is_directory(model_, ignored)) {
    throw std::invalid_argument(
        fmt::format("--model is '{}', but must be a preset, or a Hugging Face folder or checkpoint "
                    "on this machine; download the folder, or choose from {}",
                    model_, preset_names()));
  }
  return completed(is_preset ? from_preset(*preset) : from_folder(model_, "use a preset"));
}

ModelChoice ModelFlags::resolve(const SavedRun& run, bool model_given) const {
  const auto preset = std::ranges::find(presets(), model_, &Preset::name);
  const std::string start = run.word("--model");
  if (model_given && preset == presets().end()) {
    require_same_start(run, model_);
  } else if (model_given && !start.empty() && model_ != start) {
    throw std::invalid_argument(
        fmt::format("--model is '{}', but the run in '{}' began from '{}'; leave --model out to "
                    "resume that run, or start afresh with another --out",
                    model_, run.folder.string(), start));
  }

  // The checkpoint's copy stands in for the run's tokenizer, which may be gone.
  ModelFlags flags = *this;
  const bool has_copy = !tokenizer_files(run.checkpoint).empty();
  if (has_copy && !tokenizer_.empty() && absolute_path(tokenizer_) == run.word("--tokenizer"))
    flags.tokenizer_.clear();
  // Where the run's start is unknown, the given model's shape is compared with the checkpoint's.
  if (model_given && start.empty()) {
    if (has_copy && flags.tokenizer_.empty() && preset != presets().end())
      flags.tokenizer_ = run.checkpoint;
    return flags.resolve();
  }

  ModelChoice choice =
      flags.completed(from_folder(run.checkpoint, "start afresh with another --out"));
  choice.resumed = true;
  choice.name = start.empty() ? run.folder.string() : "from " + start;
  if (run.manifest.assets.contains(kFolderConfigName)) return choice;
  // The defaults are those of the preset that the run names, or else of the one of its size.
  const auto source = std::ranges::find_if(presets(), [&](const Preset& each) {
    return start.empty() ? each.config.blocks == choice.config.blocks &&
                               each.config.hidden == choice.config.hidden &&
                               each.config.family == choice.config.family && !layers_ && !hidden_
                         : each.name == start;
  });
  const Preset& defaults = source == presets().end() ? presets().front() : *source;
  choice.lr = defaults.lr;
  choice.base_microbatch = defaults.microbatch;
  return choice;
}

ModelChoice ModelFlags::completed(ModelChoice choice) const {
  require_llama_for_its_flags(choice.config);
  choice.microbatch_size = microbatch_size_;
  if (!head_.empty()) choice.config.tied = head_ == "tied";
  choose_tokenizer(choice);
  validate(choice.config, {.samples = microbatch_size_.value_or(1), .seq = choice.seq});
  return choice;
}

void ModelFlags::choose_tokenizer(ModelChoice& choice) const {
  if (tokenizer_.empty()) {
    // Read only if there is text, so that token files serve where the tokenizer is of another kind.
    if (!choice.folder.empty() && !tokenizer_files(choice.folder).empty())
      choice.tokenizer = choice.folder;
  } else if (tokenizer_ != "bytes") {
    choice.tokenizer = tokenizer_;
    const std::int64_t size = Tokenizer(tokenizer_).size();
    if (choice.folder.empty() && !vocab_) choice.config.vocab = size;
  }
}

ModelChoice ModelFlags::from_preset(const Preset& preset) const {
  const std::int64_t seq = seq_.value_or(preset.seq);
  ModelConfig config = preset.config;
  config.blocks = layers_.value_or(config.blocks);
  config.hidden = hidden_.value_or(config.hidden);
  config.heads = heads_.value_or(config.heads);
  config.vocab = vocab_.value_or(config.vocab);
  if (!family_.empty()) config.family = family_ == "llama" ? Family::llama : Family::gpt2;
  if (config.family != preset.config.family) {
    config.given_kv_heads.reset();
    config.rope = {};
  }
  if (config.hidden != preset.config.hidden || config.family != preset.config.family) {
    config.mlp_width = usual_mlp_width(config, preset.config);
  }
  config.mlp_width = mlp_width_.value_or(config.mlp_width);
  if (kv_heads_) {
    config.given_kv_heads = kv_heads_;
  } else if (config.given_kv_heads) {  // groups as near to the preset's as the heads allow
    config.given_kv_heads = config.heads / std::gcd(config.heads, preset.config.head_group());
  }
  config.given_head_size = head_size_;
  config.rope.theta = rope_theta_.value_or(config.rope.theta);
  const bool reshaped = config != preset.config;
  config.positions = std::max(config.positions, seq);
  return {.name = reshaped ? "custom" : std::string(preset.name),
          .config = config,
          .seq = seq,
          .base_microbatch = preset.microbatch,
          .lr = preset.lr};
}

ModelChoice ModelFlags::from_folder(const std::string& path, const char* remedy) const {
  const SavedModel saved = find_saved_model(path);
  const ModelConfig& config = saved.config;
  const auto require_same = [&](const char* flag, const auto& given, const auto& held) {
    if (!given || *given == held) return;
    throw std::invalid_argument(
        fmt::format("{} is {}, but the weights in '{}' fix it at {}; leave the flag out, or {}",
                    flag, *given, path, held, remedy));
  };
  require_same("--layers", layers_, config.blocks);
  require_same("--hidden", hidden_, config.hidden);
  require_same("--heads", heads_, config.heads);
  require_same("--vocab", vocab_, config.vocab);
  require_same("--mlp-width", mlp_width_, config.mlp_width);
  require_same("--family", family_.empty() ? nullptr : &family_, name_of(config.family));
  require_same("--kv-heads", kv_heads_, config.kv_heads());
  require_same("--head-size", head_size_, config.head_size());
  require_same("--rope-theta", rope_theta_, config.rope.theta);
  if (head_ == "tied" && !config.tied) {
    throw std::invalid_argument(
        fmt::format("--head is tied, but '{}' has a head of its own, which tying would lose; leave "
                    "the flag out",
                    path));
  }
  return {.name = saved.folder,
          .config = config,
          .folder = saved.folder,
          .seq = seq_.value_or(saved.usual_seq),
          .lr = kFineTuningRate,
          .notices = saved.notices};
}

void ModelFlags::require_llama_for_its_flags(const ModelConfig& config) const {
  if (config.is_llama() || (!kv_heads_ && !head_size_ && !rope_theta_)) return;
  throw std::invalid_argument(
      fmt::format("{} is for Llama models, but this is a GPT-2; leave it out, or use a Llama model "
                  "or --family llama",
                  kv_heads_    ? "--kv-heads"
                  : head_size_ ? "--head-size"
                               : "--rope-theta"));
}

}  // namespace stagecraft
