#pragma once

#include <fmt/core.h>

#include <string_view>
#include <utility>

// Printing to standard output. A failure is remembered and not thrown, so that a command still
// writes its files; `main` then fails the command.
namespace stagecraft {

// For `main`, before anything else is opened. A closed pipe or a limit on a file's size then fails
// the write, where it would have killed the process.
void prepare_standard_output();

// These flush.
void write_standard_output(std::string_view text);
template <typename... Arguments>
void print_out(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  write_standard_output(fmt::format(format, std::forward<Arguments>(arguments)...));
}

// Throws std::runtime_error if any write has failed, by whatever means it was made. A command that
// runs for long calls it as it goes.
void check_standard_output();

}  // namespace stagecraft
