#include "launch/flags/output_flags.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <stdexcept>

#include "runtime/output/destination.h"

namespace stagecraft {
namespace {

using Words = std::vector<std::string>;

bool has_ending(std::string path, std::string_view ending) {
  for (char& c : path) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return path.ends_with(ending);
}

Words words_of(const Flags::Flag& flag) {
  Words words;
  if (const auto* word = std::get_if<std::string*>(&flag.target)) words = {**word};
  if (const auto* list = std::get_if<Words*>(&flag.target)) words = **list;
  std::erase(words, "");
  return words;
}

bool is_stream(const std::string& path) {
  try {
    return Destination(path).is_stream();
  } catch (const std::filesystem::filesystem_error&) {
    return false;
  }
}

FileKind kind_of(const Flags::Flag& flag, const std::string& path) {
  Words endings;
  for (const auto& [kind, ending] : flag.formats) {
    if (has_ending(path, ending)) return kind;
    endings.push_back(ending);
  }
  if (is_stream(path)) return flag.formats[0].kind;
  throw std::invalid_argument(
      fmt::format("{} names '{}', but the ending chooses the format; end it in {}", flag.name, path,
                  fmt::join(endings, " or ")));
}

}  // namespace

std::vector<Input> inputs_of(const Flags& flags) {
  std::vector<Input> inputs;
  if (!flags.config_path().empty()) inputs.push_back({"--config", flags.config_path()});
  for (const Flags::Flag& flag : flags.all()) {
    if (!flag.takes_free_text() || !flag.formats.empty()) continue;
    for (const std::string& word : words_of(flag))
      inputs.push_back({flag.name, word, std::holds_alternative<Words*>(flag.target)});
  }
  return inputs;
}

std::vector<Output> outputs_of(const Flags& flags) {
  std::vector<Output> outputs;
  for (const Flags::Flag& flag : flags.all()) {
    if (flag.formats.empty()) continue;
    for (const std::string& path : words_of(flag))
      outputs.push_back({flag.name, path, kind_of(flag, path)});
  }
  return outputs;
}

void check_outputs(const Flags& flags) { check_outputs(outputs_of(flags), inputs_of(flags)); }

bool names_picture(const std::string& path) { return has_ending(path, ".svg"); }

}  // namespace stagecraft
