#pragma once

#include <string>
#include <vector>

#include "launch/flags/flags.h"

// Between the text of a flag's value and its variable.
namespace stagecraft {

// Sets the flag's variable, or throws std::invalid_argument with a message that starts with
// `where`.
void assign(const Flags::Flag& flag, const std::vector<std::string>& words,
            const std::string& where);

// For --help: what the flag takes, and its variable's value (empty if it has none).
std::string placeholder(const Flags::Flag& flag);
std::string current_value(const Flags::Flag& flag);

}  // namespace stagecraft
