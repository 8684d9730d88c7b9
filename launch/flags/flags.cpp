#include "launch/flags/flags.h"

#include <fmt/core.h>
#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include <algorithm>
#include <cctype>
#include <stdexcept>

#include "launch/flags/config_file.h"
#include "launch/flags/flag_values.h"
#include "launch/flags/spelling.h"

namespace stagecraft {
namespace {

using Words = std::vector<std::string>;

bool is_switch(const Flags::Flag& flag) { return std::holds_alternative<bool*>(flag.target); }

// CLI11 splits the command line and writes the help; `assign` reads the values.
CLI::Option* declare(CLI::App& app, const Flags::Flag& flag) {
  if (is_switch(flag)) return app.add_flag(flag.name)->description(flag.help)->group(flag.section);
  CLI::Option* option = app.add_option(flag.name)->description(flag.help)->group(flag.section);
  option->type_name(placeholder(flag))->default_str(current_value(flag));
  if (std::holds_alternative<Words*>(flag.target)) {
    return option->expected(1, -1)->allow_extra_args()->take_all();
  }
  return option->expected(1)->take_last();
}

// How a config file names the flag.
std::string key_of(const Flags::Flag& flag) {
  std::string key = flag.name.substr(flag.name.find_first_not_of('-'));
  std::ranges::transform(key, key.begin(),
                         [](unsigned char letter) { return std::tolower(letter); });
  return key;
}

std::string hint(const std::string& name, const std::vector<Flags::Flag>& flags,
                 const std::string& command) {
  Words names;
  for (const Flags::Flag& flag : flags) names.push_back(flag.name);
  const std::optional<std::string> near = closest(name, names);
  return fmt::format("{}`stagecraft {} --help` lists the flags",
                     near ? fmt::format("did you mean {}? ", *near) : "", command);
}

}  // namespace

Flags::Flag& Flags::Flag::at_least(double value) {
  minimum = value;
  return *this;
}

Flags::Flag& Flags::Flag::at_most(double value) {
  maximum = value;
  return *this;
}

Flags::Flag& Flags::Flag::one_of(std::vector<std::string> names) {
  choices = std::move(names);
  return *this;
}

Flags::Flag& Flags::Flag::writes(std::vector<Format> by_ending) {
  formats = std::move(by_ending);
  return *this;
}

bool Flags::Flag::takes_free_text() const {
  return choices.empty() &&
         (std::holds_alternative<std::string*>(target) || std::holds_alternative<Words*>(target));
}

Flags::Flags(std::string command, std::string summary)
    : command_(std::move(command)), summary_(std::move(summary)) {}

Flags::Flag& Flags::add(std::string name, Target target, std::string help) {
  flags_.push_back({std::move(name), target, std::move(help), section_});
  return flags_.back();
}

std::map<std::string, std::string> Flags::values() const {
  std::map<std::string, std::string> values;
  for (const Flag& flag : flags_) values[flag.name] = current_value(flag);
  return values;
}

std::optional<std::string> Flags::parse(const Words& arguments) {
  CLI::App app(summary_, "stagecraft " + command_);
  app.allow_extras();
  app.get_formatter()->column_width(34);
  app.add_option("--config", config_path_, "a TOML file of flags; the command line wins")
      ->type_name("FILE");
  std::vector<const CLI::Option*> options;
  options.reserve(flags_.size());
  for (const Flag& flag : flags_) options.push_back(declare(app, flag));

  try {
    app.parse(Words(arguments.rbegin(), arguments.rend()));
  } catch (const CLI::CallForHelp&) {
    return app.help();
  } catch (const CLI::ParseError& error) {
    throw std::invalid_argument(fmt::format("{}; `stagecraft {} --help` shows what each flag takes",
                                            error.what(), command_));
  }
  if (const Words extra = app.remaining(); !extra.empty()) {
    const std::string word = extra[0].substr(0, extra[0].find('='));
    throw std::invalid_argument(
        fmt::format("{} '{}'; {}", word.starts_with('-') ? "unknown flag" : "unexpected argument",
                    word, hint(word, flags_, command_)));
  }

  if (!config_path_.empty()) {
    for (const ConfigEntry& entry : read_config_file(config_path_, command_)) {
      const auto flag = std::ranges::find_if(
          flags_, [&](const Flag& candidate) { return key_of(candidate) == entry.key; });
      if (flag == flags_.end()) {
        throw std::invalid_argument(fmt::format("{}: unknown key '{}'; {}", entry.place, entry.key,
                                                hint("--" + entry.key, flags_, command_)));
      }
      if (options[flag - flags_.begin()]->count() > 0) continue;
      assign(*flag, entry.words, fmt::format("{}: {}", entry.place, entry.key));
      flag->is_given = true;
    }
  }
  for (std::size_t index = 0; index < flags_.size(); ++index) {
    Flag& flag = flags_[index];
    const Words& words = options[index]->results();
    if (words.empty()) continue;
    const bool takes_all = std::holds_alternative<Words*>(flag.target);
    assign(flag, takes_all ? words : Words{words.back()}, flag.name);
    flag.is_given = true;
  }
  return std::nullopt;
}

}  // namespace stagecraft
