#include <algorithm>
#include <filesystem>

#include "model/files/hugging_face.h"
#include "model/files/json_file.h"

namespace stagecraft {
namespace {

using Json = nlohmann::json;

// The fields of a config.json, or of an object in it. One that is absent or null has transformers'
// default.
class Fields {
 public:
  Fields(std::string path, Json json, std::string prefix = "")
      : path_(std::move(path)), json_(std::move(json)), prefix_(std::move(prefix)) {}

  bool has(const char* key) const { return json_.contains(key) && !json_[key].is_null(); }
  bool is_null(const char* key) const { return json_.contains(key) && json_[key].is_null(); }
  Json get(const char* key, const Json& fallback) const { return has(key) ? json_[key] : fallback; }

  Fields object(const char* key) const {
    const Json value = get(key, Json::object());
    if (!value.is_object()) refuse(key, value, "it must be an object; mend the file");
    return {path_, value, fmt::format("{}.", key)};
  }

  Fields without(std::initializer_list<const char*> keys) const {
    Fields rest = *this;
    for (const char* key : keys) rest.json_.erase(key);
    return rest;
  }

  std::int64_t whole(const char* key, std::int64_t fallback, std::int64_t least,
                     std::int64_t most) const {
    const Json value = get(key, fallback);
    if (!value.is_number() || value.get<double>() < least || value.get<double>() > most ||
        value != value.get<std::int64_t>()) {
      refuse(key, value,
             fmt::format("it must be a whole number from {} to {}; mend the file", least, most));
    }
    return value.get<std::int64_t>();
  }

  std::int64_t count(const char* key, std::int64_t fallback) const {
    return whole(key, fallback, 1, INT32_MAX);
  }

  // With a null fallback, the field must be there.
  double number(const char* key, const Json& fallback, double least = 0) const {
    const Json value = get(key, fallback);
    if (!value.is_number() || value < least) {
      refuse(key, value, fmt::format("it must be {} or more; mend the file", least));
    }
    return value.get<double>();
  }

  bool truth(const char* key, bool fallback) const {
    const Json value = get(key, fallback);
    if (!value.is_boolean()) refuse(key, value, "it must be true or false; mend the file");
    return value.get<bool>();
  }

  // The first of `supported` is the default.
  Json require(const char* key, const std::vector<Json>& supported) const {
    Json value = get(key, supported[0]);
    if (std::ranges::find(supported, value) != supported.end()) return value;
    std::string choices = supported[0].dump();
    for (std::size_t index = 1; index < supported.size(); ++index) {
      choices += " or " + supported[index].dump();
    }
    refuse(
        key, value,
        fmt::format("only {} is supported; start from a standard GPT-2 or Llama model", choices));
  }

  [[noreturn]] void refuse(const char* key, const Json& value, const std::string& rule) const {
    throw std::invalid_argument(fmt::format("'{}' sets {}{} to {:.80}, but {}", path_, prefix_, key,
                                            value.dump(-1, ' ', /*ensure_ascii=*/true), rule));
  }

 private:
  std::string path_;
  Json json_;
  std::string prefix_;
};

void note_dropout(FolderConfig& result, double rate) {
  if (rate == 0) return;
  result.notices.push_back(
      fmt::format("the model's dropout rate of {} is ignored: none is applied", rate));
}

FolderConfig read_gpt2(const Fields& fields) {
  fields.require("activation_function", {"gelu_new", "gelu_pytorch_tanh", "gelu_fast"});
  fields.require("scale_attn_weights", {true});
  fields.require("scale_attn_by_inverse_layer_idx", {false});

  FolderConfig result;
  ModelConfig& config = result.config;
  // transformers also accepts the names that its other models use.
  config.blocks = fields.count("num_hidden_layers", fields.count("n_layer", 12));
  config.hidden = fields.count("hidden_size", fields.count("n_embd", 768));
  config.heads = fields.count("num_attention_heads", fields.count("n_head", 12));
  config.positions = fields.count("max_position_embeddings", fields.count("n_positions", 1024));
  config.mlp_width = fields.has("n_inner") ? fields.count("n_inner", 0) : 4 * config.hidden;
  config.vocab = fields.count("vocab_size", 50257);
  config.tied = fields.truth("tie_word_embeddings", true);
  config.norm_epsilon = static_cast<float>(fields.number("layer_norm_epsilon", 1e-5));
  note_dropout(result, std::max({fields.number("attn_pdrop", 0.1), fields.number("embd_pdrop", 0.1),
                                 fields.number("resid_pdrop", 0.1)}));
  return result;
}

// transformers 4 writes rope_theta and rope_scaling, and version 5 puts both in rope_parameters.
Rope read_rope(const Fields& fields, std::int64_t positions) {
  const bool old = !fields.get("rope_scaling", Json::object()).empty();
  const Fields own = fields.object(old ? "rope_scaling" : "rope_parameters");
  fields.require("rope_interleaved", {false});
  fields.require("partial_rotary_factor", {1});
  own.require("partial_rotary_factor", {1});
  own.require("full_attention", {nullptr});  // settings for each kind of layer

  Rope rope{.theta = own.number("rope_theta", fields.number("rope_theta", 10000, 1), 1)};
  const Json type =
      own.require(own.has("rope_type") ? "rope_type" : "type", {"default", "linear", "llama3"});
  if (type != "default") rope.factor = own.number("factor", nullptr, 1);
  if (type == "llama3") {
    constexpr const char* kOriginal = "original_max_position_embeddings";
    rope.original_positions = fields.count(kOriginal, own.count(kOriginal, positions));
    rope.low_turns = own.number("low_freq_factor", nullptr);
    rope.high_turns = own.number("high_freq_factor", nullptr);
  }
  return rope;
}

// Mistral is Llama with other defaults, and with attention that looks back only so far.
FolderConfig read_llama(const Fields& fields, bool mistral) {
  fields.require("hidden_act", {"silu", "swish"});
  fields.require("attention_bias", {false});
  fields.require("mlp_bias", {false});

  FolderConfig result{.config = {.family = Family::llama}};
  ModelConfig& config = result.config;
  config.blocks = fields.count("num_hidden_layers", 32);
  config.hidden = fields.count("hidden_size", 4096);
  config.heads = fields.count("num_attention_heads", 32);
  const bool grouped_by_default = mistral && !fields.is_null("num_key_value_heads");
  config.given_kv_heads =
      fields.count("num_key_value_heads", grouped_by_default ? 8 : config.heads);
  if (fields.has("head_dim")) config.given_head_size = fields.count("head_dim", 0);
  config.mlp_width = fields.count("intermediate_size", mistral ? 14336 : 11008);
  config.vocab = fields.count("vocab_size", 32000);
  config.positions = fields.count("max_position_embeddings", mistral ? 131072 : 2048);
  config.tied = fields.truth("tie_word_embeddings", false);
  config.norm_epsilon = static_cast<float>(fields.number("rms_norm_eps", 1e-6));
  config.rope = read_rope(fields, config.positions);
  if (fields.has("rope_parameters") && (fields.has("rope_theta") || fields.has("rope_scaling")) &&
      read_rope(fields.without({"rope_parameters"}), config.positions) !=
          read_rope(fields.without({"rope_scaling"}), config.positions)) {
    result.notices.push_back(fmt::format(
        "rope_parameters disagrees with rope_theta or rope_scaling; as in transformers 5, theta is "
        "{} and the factor is {}",
        config.rope.theta, config.rope.factor));
  }
  if (fields.has("pad_token_id")) {  // PyTorch counts a negative one from the end
    const std::int64_t token = fields.whole("pad_token_id", 0, -config.vocab, config.vocab - 1);
    config.padding_token = (token + config.vocab) % config.vocab;
  }
  note_dropout(result, fields.number("attention_dropout", 0));

  if (!mistral || fields.is_null("sliding_window")) return result;
  const std::int64_t window = fields.count("sliding_window", 4096);
  if (window < config.positions) {
    config.positions = window;
    result.notices.push_back(
        fmt::format("sequences are held to the model's sliding_window of {} tokens", window));
  }
  return result;
}

// Files beside config.json that decide which weights transformers loads.
void check_other_files(const std::filesystem::path& folder, FolderConfig& result) {
  if (exists(folder / "adapter_config.json")) {
    throw std::invalid_argument(fmt::format(
        "'{}' has an adapter_config.json, but adapters are not applied; save the model after "
        "PEFT's merge_and_unload, or move the adapter's files away to use the base model",
        folder.string()));
  }
  if (exists(folder / kFolderWeightsName) && exists(folder / kFolderIndexName)) {
    result.notices.push_back(fmt::format(
        "the folder has both {0} and an index of shards; as in transformers, {0} is read",
        kFolderWeightsName));
  }
}

}  // namespace

FolderConfig read_folder_config(const std::string& folder) {
  const std::string path = (std::filesystem::path(folder) / kFolderConfigName).string();
  const Fields fields(path, read_json_object(path));
  const Json type = fields.require("model_type", {"gpt2", "llama", "mistral"});
  fields.require("add_cross_attention", {false});
  fields.require("is_causal", {true});
  fields.require("transformers_weights",
                 {exists(std::filesystem::path(folder) / kFolderWeightsName) ? kFolderWeightsName
                                                                             : kFolderIndexName});
  fields.require("pruned_heads", {Json::object()});
  if (fields.has("quantization_config")) {
    fields.refuse("quantization_config", fields.get("quantization_config", {}),
                  "weights must be fp32, bf16 or fp16; start from the model before quantization");
  }
  FolderConfig result = type == "gpt2" ? read_gpt2(fields) : read_llama(fields, type == "mistral");
  if (fields.has("auto_map")) {
    result.notices.push_back(
        fmt::format("the custom code that auto_map names is ignored: this is the standard {} model",
                    type.dump()));
  }
  for (const Json& kind : fields.get("architectures", Json::array())) {
    const std::string name = kind.is_string() ? kind.get<std::string>() : "";
    if (name.find("For") == std::string::npos || name.ends_with("ForCausalLM")) continue;
    result.notices.push_back(fmt::format(
        "the folder is a {:.80}, whose own head is ignored: it is read as a language model", name));
  }
  check_other_files(folder, result);
  const std::int64_t positions = result.config.positions;
  result.usual_seq = std::min(positions, fields.count(kUsualSeqField, kLongestUsualSeq));
  result.context = std::min(positions, fields.count(kContextField, positions));
  return result;
}

}  // namespace stagecraft
