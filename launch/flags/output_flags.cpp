#include "launch/flags/output_flags.h"

#include <string>

namespace stagecraft {
namespace {

using Words = std::vector<std::string>;

Words words_of(const Flags::Flag& flag) {
  Words words;
  if (const auto* word = std::get_if<std::string*>(&flag.target)) words = {**word};
  if (const auto* list = std::get_if<Words*>(&flag.target)) words = **list;
  std::erase(words, "");
  return words;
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

void check_outputs(const Flags& flags) {
  std::vector<Output> outputs;
  for (const Flags::Flag& flag : flags.all()) {
    if (flag.formats.empty()) continue;
    for (const std::string& path : words_of(flag))
      outputs.push_back({flag.name, path, kind_of_output(flag.name, path, flag.formats)});
  }
  check_outputs(outputs, inputs_of(flags));
}

}  // namespace stagecraft
