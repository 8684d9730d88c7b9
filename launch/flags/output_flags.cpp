#include "launch/flags/output_flags.h"

#include <string>

namespace stagecraft {

std::vector<Input> inputs_of(const Flags& flags) {
  std::vector<Input> inputs;
  if (!flags.config_path().empty()) inputs.push_back({"--config", flags.config_path()});
  for (const Flags::Flag& flag : flags.all()) {
    if (!flag.takes_free_text() || !flag.formats.empty()) continue;
    const bool is_list = std::holds_alternative<std::vector<std::string>*>(flag.target);
    for (const std::string& word : words_of(flag)) {
      if (!word.empty()) inputs.push_back({flag.name, word, is_list});
    }
  }
  return inputs;
}

void check_outputs(const Flags& flags) {
  std::vector<Output> outputs;
  for (const Flags::Flag& flag : flags.all()) {
    if (flag.formats.empty()) continue;
    for (const std::string& path : words_of(flag)) {
      if (path.empty()) continue;
      outputs.push_back({flag.name, path, kind_of_output(flag.name, path, flag.formats)});
    }
  }
  check_outputs(outputs, inputs_of(flags));
}

}  // namespace stagecraft
