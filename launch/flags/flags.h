#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "runtime/output/file_kind.h"

namespace stagecraft {

// One subcommand's flags, each bound to a variable whose value on entry is the default. Every flag
// can also stand in the TOML file that --config names; the command line wins.
class Flags {
 public:
  // A bool is a switch. A list of numbers is written 1,2,3; a list of strings takes several words.
  using Target =
      std::variant<bool*, int*, std::int64_t*, double*, std::string*, std::optional<int>*,
                   std::optional<std::int64_t>*, std::optional<double>*, std::vector<int>*,
                   std::vector<double>*, std::vector<std::string>*>;

  // What a flag writes to a name with this ending. An empty ending suits any name.
  struct Format {
    FileKind kind;
    std::string ending;
  };

  struct Flag {
    std::string name;  // "--steps", or without dashes for a positional argument
    Target target;
    std::string help;
    std::string section;
    std::vector<std::string> choices;
    std::optional<double> minimum;
    std::optional<double> maximum;
    std::vector<Format> formats;  // empty unless the flag names an output
    bool is_stored = false;
    bool is_given = false;  // after `parse`: on the command line or in the --config file

    // Numbers are always finite. These rules hold for each element of a list.
    Flag& at_least(double value);
    Flag& at_most(double value);
    Flag& one_of(std::vector<std::string> names);
    // The flag belongs to a training run: checkpoints store it, and a resume inherits it.
    Flag& stored() {
      is_stored = true;
      return *this;
    }

    // Puts the flag's paths under the rules for outputs. The first format that suits a name
    // counts; a pipe or a device that suits none takes the first.
    Flag& writes(std::vector<Format> by_ending);
    Flag& writes(FileKind kind) { return writes({{kind, ""}}); }

    // Whether its value can be a path.
    bool takes_free_text() const;
  };

  Flags(std::string command, std::string summary);

  // The heading in --help of the flags added from here on.
  void section(std::string title) { section_ = std::move(title); }
  Flag& add(std::string name, Target target, std::string help);

  // Sets the variables, or throws std::invalid_argument. Returns the help text instead, if asked.
  std::optional<std::string> parse(const std::vector<std::string>& arguments);

  // Each flag's value as text, by its name.
  std::map<std::string, std::string> values() const;

  const std::vector<Flag>& all() const { return flags_; }
  // After `parse`: the value of --config, or empty.
  const std::string& config_path() const { return config_path_; }

 private:
  std::string command_;
  std::string summary_;
  std::string section_ = "Options";
  std::vector<Flag> flags_;
  std::string config_path_;
};

}  // namespace stagecraft
