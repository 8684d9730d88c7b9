#include "model/tokenizer/tokenizer.h"

#include <fmt/core.h>
#include <xxhash.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <stdexcept>

#include "model/files/text_file.h"
#include "model/tokenizer/added_tokens.h"
#include "model/tokenizer/bpe.h"
#include "model/tokenizer/splitter.h"

namespace stagecraft {

using namespace tokenizer;

struct Tokenizer::Parts {
  explicit Parts(Definition definition);
  void add_tokens(Definition& definition);
  std::optional<std::int32_t> id_of(std::string_view token) const;
  // The id of a special token, such as the end of text. It is the token that the settings name, or
  // else `usual`, or else <|endoftext|>.
  std::optional<std::int32_t> role(const std::optional<std::string>& named,
                                   const char* usual) const;

  Bpe bpe;
  Splitter splitter;
  AddedTokens raw_tokens;
  AddedTokens normalized_tokens;
  std::map<std::string, std::int32_t, std::less<>> added_ids;
  std::vector<std::string> bytes;  // by id
  std::optional<std::int32_t> begin;
  std::optional<std::int32_t> end;
  Ids prefix;
  Ids suffix;
  std::vector<std::string> notices;
};

Tokenizer::Parts::Parts(Definition definition)
    : bpe(definition.bpe),
      splitter(definition.steps),
      bytes(bpe.tokens()),
      prefix(definition.prefix),
      suffix(definition.suffix),
      notices(definition.notices) {
  add_tokens(definition);
  begin = role(definition.begin_token, "<|begin_of_text|>");
  end = role(definition.end_token, "<|end_of_text|>");
  if (definition.adds_begin && begin) prefix.push_back(*begin);
  if (definition.adds_end && end) suffix.push_back(*end);
  for (const Ids* ids : {&prefix, &suffix}) {
    for (const std::int32_t id : *ids) {
      if (id >= std::ssize(bytes))
        throw std::invalid_argument(fmt::format("post_processor adds {}, which is no token", id));
    }
  }
}

// Gives the added tokens the ids that `tokenizers` would. A token that is in the vocabulary keeps
// its id there, and the others are numbered on from the vocabulary's end.
void Tokenizer::Parts::add_tokens(Definition& definition) {
  std::ranges::stable_sort(definition.added, {},
                           [](const AddedToken& token) { return token.id.value_or(kMostTokens); });
  std::map<std::string_view, std::optional<std::int32_t>> in_vocab;
  for (const AddedToken& token : definition.added) in_vocab[token.content];
  for (const auto& [spelling, id] : definition.bpe.vocab) {
    if (const auto found = in_vocab.find(spelling); found != in_vocab.end()) found->second = id;
  }
  for (const AddedToken& token : definition.added) {
    if (token.content.empty() || added_ids.contains(token.content)) continue;
    const auto id = in_vocab[token.content].value_or(static_cast<std::int32_t>(bytes.size()));
    if (token.id.value_or(id) != id) {
      throw std::invalid_argument(
          fmt::format("the added token '{}' has the id {}, but its place makes it {}",
                      token.content, token.id.value_or(id), id));
    }
    if (id == std::ssize(bytes)) bytes.push_back(token.content);
    added_ids[token.content] = id;
    (token.normalized ? normalized_tokens : raw_tokens).add(token, id);
  }
}

std::optional<std::int32_t> Tokenizer::Parts::id_of(std::string_view token) const {
  if (const auto added = added_ids.find(token); added != added_ids.end()) return added->second;
  const auto found = std::ranges::find(bytes, token);
  if (token.empty() || found == bytes.end()) return std::nullopt;
  return static_cast<std::int32_t>(found - bytes.begin());
}

std::optional<std::int32_t> Tokenizer::Parts::role(const std::optional<std::string>& named,
                                                   const char* usual) const {
  if (named) return id_of(*named);
  const std::optional<std::int32_t> id = id_of(usual);
  return id ? id : id_of("<|endoftext|>");
}

Tokenizer::Tokenizer(const std::string& path) {
  Definition definition = read_definition(path);
  try {
    parts_ = std::make_shared<Parts>(std::move(definition));
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument(fmt::format(
        "in the tokenizer '{}', {}; fetch it again, or make token files with another tool", path,
        error.what()));
  }
}

std::int64_t Tokenizer::size() const { return std::ssize(parts_->bytes); }

TokenizerDigest Tokenizer::digest(std::int64_t most_tokens) const {
  TokenizerDigest digest{.size = static_cast<std::int32_t>(std::min(size(), most_tokens))};
  for (std::int32_t id = 0; id < size(); ++id) {
    const std::string& token = parts_->bytes[id];
    const std::uint64_t hash = XXH3_64bits_withSeed(token.data(), token.size(), id);
    if (id < std::ssize(parts_->bpe.tokens())) digest.vocabulary += hash;
    if (id < digest.size) digest.all += hash;
  }
  return digest;
}

std::optional<std::int32_t> Tokenizer::id_of(std::string_view token) const {
  return parts_->id_of(token);
}
std::optional<std::int32_t> Tokenizer::begin_of_text() const { return parts_->begin; }
std::optional<std::int32_t> Tokenizer::end_of_text() const { return parts_->end; }
const std::vector<std::string>& Tokenizer::notices() const { return parts_->notices; }
const Tokenizer::Ids& Tokenizer::prefix() const { return parts_->prefix; }
const Tokenizer::Ids& Tokenizer::suffix() const { return parts_->suffix; }

Tokenizer::Ids Tokenizer::encode(std::string_view text) const {
  if (const std::size_t valid = valid_utf8_size(text); valid < text.size()) {
    throw std::invalid_argument(
        fmt::format("the text has 0x{:02x} at byte {}, but must be UTF-8; convert it with `iconv`",
                    static_cast<unsigned char>(text[valid]), valid));
  }
  Ids ids = prefix();
  append_ids(text, ids);
  ids.insert(ids.end(), suffix().begin(), suffix().end());
  return ids;
}

void Tokenizer::append_ids(std::string_view text, Ids& ids) const {
  const Parts& parts = *parts_;
  const Splitter::Visit word = [&](std::string_view bytes) { parts.bpe.append_ids(bytes, ids); };
  parts.raw_tokens.split(text, ids, [&](std::string_view piece) {
    parts.normalized_tokens.split(
        piece, ids, [&](std::string_view plain) { parts.splitter.split(plain, word); });
  });
}

std::string Tokenizer::decode(std::span<const std::int32_t> ids) const {
  std::string text;
  for (const std::int32_t id : ids) {
    if (id >= 0 && id < size()) text += parts_->bytes[id];
  }
  return text;
}

std::size_t Tokenizer::last_cut(std::string_view text) const {
  const Parts& parts = *parts_;
  // An added token that starts this near the end may not be whole yet.
  const std::size_t margin =
      std::max(parts.raw_tokens.longest(), parts.normalized_tokens.longest());
  for (std::size_t reach = margin + 16;; reach *= 2) {
    std::size_t from = text.size() - std::min(reach, text.size());
    while (from > 0 && !starts_character(text[from])) --from;
    for (auto cut = parts.splitter.next_cut(text, from); cut && *cut + margin <= text.size();
         cut = parts.splitter.next_cut(text, *cut)) {
      if (!parts.raw_tokens.touch(text, *cut) && !parts.normalized_tokens.touch(text, *cut))
        return *cut;
    }
    if (from == 0) return 0;
  }
}

std::vector<std::string> tokenizer_files(const std::string& path) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  const bool is_folder = fs::is_directory(path, ignored);
  const fs::path folder = is_folder ? fs::path(path) : fs::path(path).parent_path();
  std::vector<std::string> files;
  const auto add = [&](const fs::path& file) {
    if (fs::exists(file, ignored)) files.push_back(file);
  };
  if (!is_folder) add(path);
  for (const char* name : {"tokenizer.json", "vocab.json", "merges.txt", "tokenizer.model"}) {
    if (is_folder) add(folder / name);
  }
  if (files.empty()) return files;
  for (const char* name : {"tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
                           "chat_template.jinja"}) {
    add(folder / name);
  }
  return files;
}

}  // namespace stagecraft
