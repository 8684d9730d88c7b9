#include "runtime/checkpoint/model_settings.h"

#include <fmt/core.h>

#include <charconv>

#include "runtime/checkpoint/manifest.h"

namespace stagecraft {
namespace {

// Calls `visit(name, member)` for each number, in both directions.
template <typename Visit>
void each_number(ModelConfig& config, const Visit& visit) {
  visit("layers", config.blocks);
  visit("hidden", config.hidden);
  visit("heads", config.heads);
  visit("inner", config.mlp_width);
  visit("vocab", config.vocab);
  visit("positions", config.positions);
  visit("norm-epsilon", config.norm_epsilon);
  if (!config.is_llama()) return;
  visit("kv-heads", config.given_kv_heads.emplace(config.kv_heads()));
  visit("head-size", config.given_head_size.emplace(config.given_head_size.value_or(0)));
  visit("rope-theta", config.rope.theta);
  visit("rope-factor", config.rope.factor);
  visit("rope-original-positions", config.rope.original_positions);
  visit("rope-low-turns", config.rope.low_turns);
  visit("rope-high-turns", config.rope.high_turns);
  visit("padding-token", config.padding_token);
}

const std::string& text_in(const Settings& settings, const char* name, const std::string& path) {
  const auto found = settings.find(name);
  if (found != settings.end()) return found->second;
  throw DamagedCheckpoint(fmt::format("'{}' lacks the setting {}", path, name));
}

template <typename Number>
void read_number(const Settings& settings, const char* name, const std::string& path,
                 Number& number) {
  const std::string& text = text_in(settings, name, path);
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error == std::errc() && end == text.data() + text.size()) return;
  throw DamagedCheckpoint(fmt::format("in '{}', the setting {} is not a number", path, name));
}

}  // namespace

Settings settings_of(const ModelConfig& config) {
  Settings settings = {{"family", std::string(name_of(config.family))},
                       {"head", config.tied ? "tied" : "untied"}};
  ModelConfig spelt_out = config;
  spelt_out.given_head_size = config.head_size();
  each_number(spelt_out,
              [&](const char* name, auto number) { settings[name] = fmt::format("{}", number); });
  return settings;
}

ModelConfig config_in(const Settings& settings, const std::string& path) {
  const bool llama = text_in(settings, "family", path) == name_of(Family::llama);
  ModelConfig config{.tied = text_in(settings, "head", path) == "tied",
                     .family = llama ? Family::llama : Family::gpt2};
  each_number(config,
              [&](const char* name, auto& number) { read_number(settings, name, path, number); });
  try {
    validate(config, {.samples = 1, .seq = 1});
  } catch (const std::invalid_argument& error) {
    const std::string_view why = error.what();  // without its remedy, which is for flags
    throw DamagedCheckpoint(fmt::format("in '{}', {}", path, why.substr(0, why.find(';'))));
  }
  return config;
}

std::int64_t seq_in(const Settings& settings, const std::string& path) {
  std::int64_t seq = 0;
  read_number(settings, "seq", path, seq);
  return seq;
}

}  // namespace stagecraft
