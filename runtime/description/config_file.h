#pragma once

#include <string>
#include <vector>

namespace stagecraft {

struct ConfigEntry {
  std::string key;                 // a flag's name without its dashes
  std::vector<std::string> words;  // its value as on a command line, a word for each array element
  std::string place;               // "run.toml line 3"
};

// Returns the top-level keys of a TOML file, and then the keys of its table named `command`. Throws
// std::invalid_argument with the faulty line.
std::vector<ConfigEntry> read_config_file(const std::string& path, const std::string& command);

}  // namespace stagecraft
