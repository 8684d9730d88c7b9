#include "model/tokenizer/definition.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <sstream>
#include <stdexcept>

#include "model/files/json_file.h"
#include "model/files/text_file.h"
#include "model/tokenizer/pattern.h"
#include "model/tokenizer/splitter.h"

namespace stagecraft::tokenizer {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

bool is_there(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

constexpr const char* kRemedy =
    "use a byte-level BPE tokenizer such as GPT-2's or Llama 3's, or make token files with another "
    "tool";

std::int32_t token_id(const JsonField& field) {
  return static_cast<std::int32_t>(field.whole(0, kMostTokens - 1));
}

// The members of a "Sequence", however nested, or else the part itself.
std::vector<JsonField> parts_of(const JsonField& part, const char* members) {
  if (!part.given()) return {};
  if (part["type"].json() != "Sequence") return {part};
  std::vector<JsonField> parts;
  for (const JsonField& member : part[members].elements())
    std::ranges::move(parts_of(member, members), std::back_inserter(parts));
  return parts;
}

void read_vocab(const JsonField& vocab, BpeDefinition& bpe) {
  if (!vocab.json().is_object()) vocab.refuse("an object of tokens and their ids");
  bpe.vocab.reserve(vocab.json().size());
  for (const auto& [token, id] : vocab.members()) bpe.vocab.emplace_back(token, token_id(id));
}

// Adds the merge that is written "left right". Returns false for a line of another form.
bool add_merge(const std::string& line, BpeDefinition& bpe) {
  if (std::ranges::count(line, ' ') != 1) return false;
  bpe.merges.emplace_back(line.substr(0, line.find(' ')), line.substr(line.find(' ') + 1));
  return true;
}

void read_model(const JsonField& model, BpeDefinition& bpe) {
  model["type"].require_unset_or("BPE");
  model["byte_fallback"].require_unset_or(false);
  model["dropout"].require_unset_or(0);
  model["continuing_subword_prefix"].require_unset_or("");
  model["end_of_word_suffix"].require_unset_or("");
  if (model["unk_token"].given()) bpe.unknown = model["unk_token"].text();
  bpe.fuse_unknown = model["fuse_unk"].flag_or(false);
  bpe.ignore_merges = model["ignore_merges"].flag_or(false);
  read_vocab(model["vocab"], bpe);
  if (!model["merges"].given()) model["merges"].refuse("a list");
  for (const JsonField& merge : model["merges"].elements()) {
    const Json& pair = merge.json();
    if (pair.is_array() && pair.size() == 2 && pair[0].is_string() && pair[1].is_string()) {
      bpe.merges.emplace_back(pair[0].get<std::string>(), pair[1].get<std::string>());
    } else if (!pair.is_string() || !add_merge(merge.text(), bpe)) {
      merge.refuse("a pair of tokens");
    }
  }
}

AddedToken added_token(const JsonField& token, std::optional<std::int32_t> id) {
  if (token.json().is_string()) return {.content = token.text(), .id = id};
  token["single_word"].require_unset_or(false);
  return {.content = token["content"].text(),
          .id = id,
          .strips_left = token["lstrip"].flag_or(false),
          .strips_right = token["rstrip"].flag_or(false),
          .normalized = token["normalized"].flag_or(!token["special"].flag_or(false))};
}

SplitStep split_step(const JsonField& split) {
  const JsonField literal = split["pattern"]["String"];
  SplitStep step{literal.given() ? literal_pattern(literal.text())
                                 : split["pattern"]["Regex"].text()};
  if (split["behavior"].json() == "Removed") {
    (split["invert"].flag_or(false) ? step.keeps_gaps : step.keeps_matches) = false;
  } else if (split["behavior"].json() != "Isolated") {
    split["behavior"].refuse("Isolated or Removed");
  }
  return step;
}

std::vector<SplitStep> read_steps(const JsonField& pre_tokenizer) {
  std::vector<SplitStep> steps;
  bool has_bytes = false;
  for (const JsonField& part : parts_of(pre_tokenizer, "pretokenizers")) {
    const JsonField type = part["type"];
    if (has_bytes) type.refuse("before ByteLevel");
    if (type.json() == "ByteLevel") {
      has_bytes = true;
      steps.push_back({.pattern = part["use_regex"].flag_or(true) ? kGpt2Pattern : "",
                       .adds_space = part["add_prefix_space"].flag_or(false)});
    } else if (type.json() == "Digits") {
      steps.push_back({part["individual_digits"].flag_or(false) ? kDigitPattern : kDigitsPattern});
    } else if (type.json() == "Split") {
      steps.push_back(split_step(part));
    } else {
      type.refuse("ByteLevel, Split or Digits");
    }
  }
  if (!has_bytes) pre_tokenizer.refuse("ByteLevel, or end in that");
  return steps;
}

void read_template(const JsonField& processor, Definition& definition) {
  std::vector<std::int32_t> before;
  int texts = 0;
  for (const JsonField& item : processor["single"].elements()) {
    if (item["Sequence"].given()) {
      ++texts;
      continue;
    }
    const JsonField token = processor["special_tokens"][item["SpecialToken"]["id"].text()];
    for (const JsonField& id : token["ids"].elements())
      (texts == 0 ? before : definition.suffix).push_back(token_id(id));
  }
  if (texts != 1) processor["single"].refuse("a template with the text in it once");
  definition.prefix.insert(definition.prefix.begin(), before.begin(), before.end());
}

// The file's truncation and padding are ignored. They shape batches, and transformers too applies
// them only when asked to.
void read_tokenizer_json(const JsonField& root, Definition& definition) {
  read_model(root["model"], definition.bpe);
  for (const JsonField& part : parts_of(root["normalizer"], "normalizers"))
    part["type"].refuse("absent, since text is not normalised");
  definition.steps = read_steps(root["pre_tokenizer"]);
  definition.is_bare_byte_level = root["pre_tokenizer"]["type"].json() == "ByteLevel";
  for (const JsonField& part : parts_of(root["decoder"], "decoders"))
    part["type"].require_unset_or("ByteLevel");
  for (const JsonField& token : root["added_tokens"].elements())
    definition.added.push_back(added_token(token, token_id(token["id"])));
  for (const JsonField& part : parts_of(root["post_processor"], "processors")) {
    if (part["type"].json() == "TemplateProcessing") {
      read_template(part, definition);
    } else if (part["type"].json() != "ByteLevel") {
      part["type"].refuse("ByteLevel or TemplateProcessing");
    }
  }
}

void read_merges_txt(const fs::path& path, BpeDefinition& bpe) {
  std::istringstream lines(read_text_file(path));
  std::string line;
  for (int number = 1; std::getline(lines, line); ++number) {
    line.erase(line.find_last_not_of(" \t\r") + 1);
    if (line.empty() || line.starts_with("#version") || add_merge(line, bpe)) continue;
    throw std::invalid_argument(fmt::format(
        "line {} of '{}' must be two tokens with a space between them; fetch the file again",
        number, path.string()));
  }
}

constexpr std::array kRoles = {"bos_token", "eos_token", "unk_token", "sep_token",
                               "pad_token", "cls_token", "mask_token"};

// Adds the special tokens in transformers' order, which decides the ids of the new ones.
void read_special_tokens(const JsonField& settings, Definition& definition) {
  const auto add = [&](const JsonField& token) {
    AddedToken& added = definition.added.emplace_back(added_token(token, std::nullopt));
    added.normalized = token.json().is_object() && token["normalized"].flag_or(false);
    return added.content;
  };
  for (const std::string key : kRoles) {
    if (!settings[key].given()) continue;
    const std::string content = add(settings[key]);
    if (key == "bos_token") definition.begin_token = content;
    if (key == "eos_token") definition.end_token = content;
  }
  for (const JsonField& token : settings["additional_special_tokens"].elements()) add(token);
  const JsonField extra = settings["extra_special_tokens"];  // a list, or an object by role
  if (extra.json().is_object()) {
    for (const auto& [role, token] : extra.members()) add(token);
  } else if (extra.json().is_string()) {
    add(extra);
  } else {
    for (const JsonField& token : extra.elements()) add(token);
  }

  for (const auto& [key, token] : settings.json().items()) {
    if (!key.ends_with("_token") || !token.is_string()) continue;
    if (std::ranges::count(definition.added, token.get<std::string>(), &AddedToken::content) > 0)
      continue;
    definition.notices.push_back(fmt::format(
        "{:.40} is no added token, and is read as plain text; transformers 5 adds it", key));
  }
}

// The tokens of added_tokens_decoder override tokenizer.json's entries for the same tokens.
void read_tokens_by_id(const JsonField& by_id, Definition& definition) {
  std::vector<AddedToken> tokens;
  for (const auto& [key, token] : by_id.members()) {
    const Json id = Json::parse(key, nullptr, /*allow_exceptions=*/false);
    if (!id.is_number_unsigned() || id >= kMostTokens)
      token.refuse(fmt::format("listed under an id from 0 to {}", kMostTokens - 1));
    tokens.push_back(added_token(token, id.get<std::int32_t>()));
  }
  definition.added.insert(definition.added.begin(), tokens.begin(), tokens.end());
}

// Applies tokenizer_config.json where there is a tokenizer.json, which it may contradict.
// docs/data.md has the cases.
void reconcile_settings(const JsonField& settings, Definition& definition) {
  const auto note = [&](const std::string& text) { definition.notices.push_back(text); };
  const std::string kind =
      settings["tokenizer_class"].given() ? settings["tokenizer_class"].text() : "";
  const bool is_gpt2 = kind.starts_with("GPT2Tokenizer");
  const bool is_generic = kind == "PreTrainedTokenizerFast" || kind == "TokenizersBackend";
  SplitStep& last = definition.steps.back();
  const bool fits_gpt2 =
      definition.is_bare_byte_level && !last.pattern.empty() && !definition.bpe.ignore_merges;
  if (!kind.empty() && !is_generic && !(is_gpt2 && fits_gpt2)) {
    note(fmt::format(
        "text is split as tokenizer.json says; transformers may apply the rules of {:.40} instead",
        kind));
  }

  const JsonField space = settings["add_prefix_space"];
  if (space.flag_or(false) != last.adds_space) {
    if (definition.is_bare_byte_level && (space.given() || is_gpt2))
      last.adds_space = space.flag_or(false);
    if (!is_gpt2 || !definition.is_bare_byte_level) {
      note(
          fmt::format("tokenizer.json and tokenizer_config.json disagree on add_prefix_space, "
                      "which is taken as {}",
                      last.adds_space));
    }
  }
  for (const auto& [key, ids] : {std::pair("add_bos_token", &definition.prefix),
                                 std::pair("add_eos_token", &definition.suffix)}) {
    if (settings[key].flag_or(!ids->empty()) == !ids->empty()) continue;
    note(fmt::format("{} is {}, but tokenizer.json's post_processor says otherwise and is followed",
                     key, settings[key].flag_or(false)));
  }
}

// Applies tokenizer_config.json to a pair of vocab.json and merges.txt, which has no settings.
void read_pair_settings(const JsonField& settings, Definition& definition) {
  if (const JsonField kind = settings["tokenizer_class"]; kind.json() != "GPT2TokenizerFast")
    kind.require_unset_or("GPT2Tokenizer");
  definition.steps = {
      {.pattern = kGpt2Pattern, .adds_space = settings["add_prefix_space"].flag_or(false)}};
  definition.adds_begin = settings["add_bos_token"].flag_or(false);
  definition.adds_end = settings["add_eos_token"].flag_or(false);
  const auto is_end = [](const auto& entry) { return entry.first == "<|endoftext|>"; };
  if (std::ranges::any_of(definition.bpe.vocab, is_end))
    definition.added.push_back({.content = "<|endoftext|>"});
}

// As in transformers, special_tokens_map.json and added_tokens.json count only where
// tokenizer_config.json does not list the added tokens. The first then overrides that file.
void read_settings(const fs::path& folder, bool is_pair, Definition& definition) {
  fs::path path = folder / "tokenizer_config.json";
  const bool has_config = is_there(path);
  Json json = has_config ? read_json_object(path) : Json::object();
  const bool lists_tokens = json.contains("added_tokens_decoder");
  if (const fs::path map = folder / "special_tokens_map.json"; !lists_tokens && is_there(map)) {
    Json overrides = read_json_object(map);
    if (Json& more = overrides["additional_special_tokens"]; more.is_null()) {
      overrides.erase("additional_special_tokens");
    } else if (const Json& own = json["additional_special_tokens"];
               more.is_array() && own.is_array()) {
      more.insert(more.begin(), own.begin(), own.end());
    }
    json.update(overrides);
    path = has_config ? path.string() + "' or '" + map.string() : map.string();
  }
  if (!lists_tokens && is_there(folder / "added_tokens.json")) {
    const auto is_special = [&](const std::string& token) {
      const Json& more = json["additional_special_tokens"];
      return std::find(more.begin(), more.end(), token) != more.end() ||
             std::ranges::any_of(kRoles, [&](const char* key) { return json[key] == token; });
    };
    for (const auto& [token, id] :
         JsonField::read_file(folder / "added_tokens.json", kRemedy).members())
      definition.added.push_back(
          {.content = token, .id = token_id(id), .normalized = !is_special(token)});
  }
  const JsonField settings(std::move(json), path, kRemedy);
  settings["split_special_tokens"].require_unset_or(false);
  settings["fast_tokenizer_files"].require_unset_or(Json::array());
  settings["fix_mistral_regex"].require_unset_or(false);
  read_tokens_by_id(settings["added_tokens_decoder"], definition);
  read_special_tokens(settings, definition);
  if (is_pair) {
    read_pair_settings(settings, definition);
  } else if (has_config) {
    reconcile_settings(settings, definition);
  }
  if (settings["auto_map"].given())
    definition.notices.emplace_back("the custom code that auto_map names is ignored");
}

}  // namespace

Definition read_definition(const std::string& path) {
  std::error_code ignored;
  const bool is_folder = fs::is_directory(path, ignored);
  const fs::path folder = is_folder ? fs::path(path) : fs::path(path).parent_path();
  const bool is_pair = is_folder && !is_there(folder / "tokenizer.json");
  if (is_pair && !(is_there(folder / "vocab.json") && is_there(folder / "merges.txt"))) {
    throw std::invalid_argument(fmt::format(
        "'{}' has {}, but a tokenizer needs tokenizer.json, or vocab.json and merges.txt; fetch "
        "those, or make token files with another tool",
        path,
        is_there(folder / "tokenizer.model") ? "only a tokenizer.model" : "no whole tokenizer"));
  }

  Definition definition;
  if (is_pair) {
    read_vocab(JsonField::read_file(folder / "vocab.json", kRemedy), definition.bpe);
    read_merges_txt(folder / "merges.txt", definition.bpe);
  } else {
    const fs::path file = is_folder ? folder / "tokenizer.json" : fs::path(path);
    read_tokenizer_json(JsonField::read_file(file, kRemedy), definition);
  }
  read_settings(folder, is_pair, definition);
  for (std::string& notice : definition.notices)
    notice = fmt::format("in the tokenizer '{}', {}", path, notice);
  return definition;
}

}  // namespace stagecraft::tokenizer
