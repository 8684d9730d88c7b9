// Reads and writes a folder's config.json. As in transformers, a key that is missing or null has
// the default of the model's type.

#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>
#include <stdexcept>

#include "model/files/hugging_face.h"
#include "model/files/hugging_face_names.h"
#include "model/files/json_file.h"

namespace stagecraft {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr const char* kOriginalPositions = "original_max_position_embeddings";

std::int64_t count_or(const JsonField& field, std::int64_t fallback) {
  return field.given() ? field.whole(1) : fallback;
}

double number_or(const JsonField& field, double fallback, double least = 0) {
  return field.given() ? field.number(least) : fallback;
}

// The names of the same function. An export gets the first.
std::vector<Json> names_of(Activation activation) {
  if (activation == Activation::swiglu) return {"silu", "swish"};
  return {"gelu_new", "gelu_pytorch_tanh", "gelu_fast"};
}

// Null if the family has no type of this name.
const ModelType* find_type(const Family& family, const Json& name) {
  for (const ModelType& type : family.model_types) {
    if (!type.name.empty() && name == type.name) return &type;
  }
  return nullptr;
}

std::pair<const Family*, const ModelType*> read_type(const JsonField& field, Families families) {
  if (!field.given()) return {families.data(), families[0].model_types.data()};
  std::vector<std::string_view> known;
  for (const Family& family : families) {
    if (const ModelType* type = find_type(family, field.json())) return {&family, type};
    for (const ModelType& type : family.model_types) known.push_back(type.name);
  }
  std::erase(known, "");
  field.refuse(fmt::format("\"{}\"", fmt::join(known, "\" or \"")));
}

// Refuses the settings under which transformers would compute something else than we do.
void require_supported(const JsonField& file, const Family& family) {
  const FolderNames& names = *family.folder_names;
  file["add_cross_attention"].require_unset_or(false);
  file["is_causal"].require_unset_or(true);
  file["pruned_heads"].require_unset_or(Json::object());
  if (const JsonField quantization = file["quantization_config"]; quantization.given()) {
    quantization.refuse("absent, since weights must be fp32, bf16 or fp16",
                        "start from the model before quantization");
  }
  if (file[names.activation].given()) file[names.activation].one_of(names_of(family.activation));
  for (const std::string_view key : names.biases) file[key].require_unset_or(family.other_biases);
  for (const auto& [key, value] : names.fixed) file[key].require_unset_or(value);
}

// A null stands for the default too, except under two keys, where it means "no grouping" and "no
// window".
Json with_defaults(Json file, const Json& defaults) {
  for (const auto& [key, value] : defaults.items()) {
    const bool keeps_null = key == "num_key_value_heads" || key == "sliding_window";
    if (!file.contains(key) || (file[key].is_null() && !keeps_null)) file[key] = value;
  }
  return file;
}

ModelConfig read_shape(const JsonField& file, const Family& family) {
  const FolderNames& names = *family.folder_names;
  // For these four, transformers prefers the key that most of its models use to the family's own.
  const FolderNames usual;
  const auto count = [&](std::string_view FolderNames::*key) {
    return count_or(file[usual.*key], file[names.*key].whole(1));
  };
  ModelConfig config{.blocks = count(&FolderNames::blocks),
                     .hidden = count(&FolderNames::hidden),
                     .heads = count(&FolderNames::heads),
                     .vocab = file["vocab_size"].whole(1),
                     .positions = count(&FolderNames::positions),
                     .tied = file["tie_word_embeddings"].flag_or(false),
                     .norm_epsilon = static_cast<float>(file[names.norm_epsilon].number(0)),
                     .family = &family};
  config.mlp_width = count_or(file[names.mlp_width], family.usual_mlp_width.at(config.hidden));
  if (family.grouped_heads) {
    config.given_kv_heads = count_or(file["num_key_value_heads"], config.heads);
    if (file["head_dim"].given()) config.given_head_size = file["head_dim"].whole(1);
  }
  if (const JsonField token = file["pad_token_id"]; family.padding_token && token.given()) {
    const std::int64_t index = token.whole(-config.vocab, config.vocab - 1);
    config.padding_token = index < 0 ? index + config.vocab : index;  // as PyTorch counts
  }
  return config;
}

// `scaling` is the file's rope_scaling or its rope_parameters.
Rope read_rope(const JsonField& file, const JsonField& scaling, std::int64_t positions) {
  scaling["partial_rotary_factor"].require_unset_or(1);
  scaling["full_attention"].require_unset_or(nullptr);  // settings for each kind of layer
  Rope rope{.theta = number_or(scaling["rope_theta"], number_or(file["rope_theta"], 10000, 1), 1)};
  const JsonField type = scaling[scaling["rope_type"].given() ? "rope_type" : "type"];
  if (!type.given() || type.one_of({"default", "linear", "llama3"}) == "default") return rope;
  rope.factor = scaling["factor"].number(1);
  if (type.json() == "llama3") {
    rope.original_positions =
        count_or(file[kOriginalPositions], count_or(scaling[kOriginalPositions], positions));
    rope.low_turns = scaling["low_freq_factor"].number(0);
    rope.high_turns = scaling["high_freq_factor"].number(0);
  }
  return rope;
}

// transformers 4 writes rope_theta and rope_scaling, and version 5 puts both in rope_parameters.
void read_rotary_positions(const JsonField& file, FolderConfig& result) {
  file["rope_interleaved"].require_unset_or(false);
  file["partial_rotary_factor"].require_unset_or(1);
  const JsonField version_4 = file["rope_scaling"];
  const JsonField version_5 = file["rope_parameters"];
  const auto read = [&](const JsonField& scaling) {
    return read_rope(file, scaling, result.config.positions);
  };
  const Rope& rope = result.config.rope = read(version_4.json().empty() ? version_5 : version_4);
  if (version_5.given() && (file["rope_theta"].given() || version_4.given()) &&
      read(version_4) != read(version_5)) {
    result.notices.push_back(fmt::format(
        "rope_parameters disagrees with rope_theta or rope_scaling; as in transformers 5, theta is "
        "{} and the factor is {}",
        rope.theta, rope.factor));
  }
}

// Attention has no window here, so sequences are kept short enough for the window not to matter.
void read_sliding_window(const JsonField& field, FolderConfig& result) {
  const std::int64_t window = count_or(field, result.config.positions);
  if (window >= result.config.positions) return;
  result.config.positions = window;
  result.notices.push_back(
      fmt::format("sequences are held to the model's sliding_window of {} tokens", window));
}

void note_ignored_settings(const JsonField& file, const ModelType& type, FolderConfig& result) {
  const FolderNames& names = *result.config.family->folder_names;
  double dropout = 0;
  for (const std::string_view key : names.dropouts)
    dropout = std::max(dropout, number_or(file[key], 0));
  if (dropout > 0) {
    result.notices.push_back(
        fmt::format("the model's dropout rate of {} is ignored: none is applied", dropout));
  }
  if (file["auto_map"].given()) {
    result.notices.push_back(fmt::format(
        "the custom code that auto_map names is ignored: this is the standard \"{}\" model",
        type.name));
  }
  for (const Json& kind : file["architectures"].json()) {
    const std::string name = kind.is_string() ? kind.get<std::string>() : "";
    if (name.find("For") == std::string::npos || name.ends_with("ForCausalLM")) continue;
    result.notices.push_back(fmt::format(
        "the folder is a {:.80}, whose own head is ignored: it is read as a language model", name));
  }
}

// Files beside config.json decide which weights transformers loads.
void check_other_files(const JsonField& file, const fs::path& folder, FolderConfig& result) {
  const bool has_one_file = exists(folder / kFolderWeightsName);
  file["transformers_weights"].require_unset_or(has_one_file ? kFolderWeightsName
                                                             : kFolderIndexName);
  if (exists(folder / "adapter_config.json")) {
    throw std::invalid_argument(fmt::format(
        "'{}' has an adapter_config.json, but adapters are not applied; save the model after "
        "PEFT's merge_and_unload, or move the adapter's files away to use the base model",
        folder.string()));
  }
  if (has_one_file && exists(folder / kFolderIndexName)) {
    result.notices.push_back(fmt::format(
        "the folder has both {0} and an index of shards; as in transformers, {0} is read",
        kFolderWeightsName));
  }
}

// In the spelling of transformers 4, which version 5 and most other programs read too.
Json rope_scaling(const Rope& rope) {
  if (rope.factor == 1) return nullptr;
  if (rope.original_positions == 0) return {{"rope_type", "linear"}, {"factor", rope.factor}};
  return {{"rope_type", "llama3"},
          {"factor", rope.factor},
          {"low_freq_factor", rope.low_turns},
          {"high_freq_factor", rope.high_turns},
          {kOriginalPositions, rope.original_positions}};
}

void write_rotary_positions(const ModelConfig& config, Json& json) {
  if (config.family->positions != Positions::rotary) return;
  json["rope_theta"] = config.rope.theta;
  json["rope_scaling"] = rope_scaling(config.rope);
  if (!json.contains("rope_parameters")) return;
  Json& parameters = json["rope_parameters"] = rope_scaling(config.rope);
  if (parameters.is_null()) parameters["rope_type"] = "default";
  parameters["rope_theta"] = config.rope.theta;
}

}  // namespace

FolderConfig read_folder_config(const std::string& folder, Families families) {
  std::vector<std::string_view> titles;
  for (const Family& family : families) titles.push_back(family.title);
  const std::string remedy =
      fmt::format("mend the file, or start from a standard {} model", fmt::join(titles, " or "));
  const std::string path = fs::path(folder) / kFolderConfigName;
  const JsonField as_written = JsonField::read_file(path, remedy);
  const auto [family, type] = read_type(as_written["model_type"], families);
  const Json defaults = Json::parse(type->defaults);
  const JsonField file(with_defaults(as_written.json(), defaults), path, remedy);
  require_supported(file, *family);

  FolderConfig result{.config = read_shape(file, *family)};
  const ModelConfig& config = result.config;
  if (family->positions == Positions::rotary) read_rotary_positions(file, result);
  if (defaults.contains("sliding_window")) read_sliding_window(file["sliding_window"], result);
  note_ignored_settings(file, *type, result);
  check_other_files(file, folder, result);
  result.usual_seq = std::min(config.positions, count_or(file[kUsualSeqField], kLongestUsualSeq));
  result.context = std::min(config.positions, count_or(file[kContextField], config.positions));
  return result;
}

std::string new_config(const ModelConfig& config, std::optional<std::int32_t> begin_of_text,
                       std::optional<std::int32_t> end_of_text) {
  const Family& family = *config.family;
  const FolderNames& names = *family.folder_names;
  Json json = {{"model_type", family.model_types[0].name},
               {names.blocks, config.blocks},
               {names.hidden, config.hidden},
               {names.heads, config.heads},
               {names.mlp_width, config.mlp_width},
               {names.positions, config.positions},
               {"vocab_size", config.vocab},
               // The float's shortest decimal, such as 1e-05, and not its exact value.
               {names.norm_epsilon, std::stod(fmt::format("{}", config.norm_epsilon))},
               {names.activation, names_of(family.activation)[0]},
               {"bos_token_id", begin_of_text ? Json(*begin_of_text) : Json()},
               {"eos_token_id", end_of_text ? Json(*end_of_text) : Json()}};
  if (family.other_biases) {
    for (const std::string_view key : names.biases) json[key] = true;
  }
  for (const std::string_view key : names.dropouts) {
    if (Json::parse(family.model_types[0].defaults).contains(key)) json[key] = 0.0;
  }
  if (family.grouped_heads) {
    json["num_key_value_heads"] = config.kv_heads();
    json["head_dim"] = config.head_size();
  }
  if (family.padding_token)
    json["pad_token_id"] = config.padding_token < 0 ? Json() : Json(config.padding_token);
  write_rotary_positions(config, json);
  return json.dump();
}

std::string exported_config(const std::string& original, const ModelConfig& config, DType dtype) {
  Json json = parse_json_object(original, kFolderConfigName);
  const ModelType* type = find_type(*config.family, json["model_type"]);
  json["architectures"] =
      Json::array({(type != nullptr ? *type : config.family->model_types[0]).architecture});
  json["tie_word_embeddings"] = config.tied;
  json["torch_dtype"] = json["dtype"] = dtype == DType::bf16 ? "bfloat16" : "float32";
  json.erase("auto_map");  // the weights were trained without its code
  json.erase("transformers_weights");
  write_rotary_positions(config, json);
  return json.dump(2) + '\n';
}

}  // namespace stagecraft
