#pragma once

#include <fmt/core.h>

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

// Printing to standard output. A failure is remembered and not thrown, so that a command still
// writes its files; `main` then fails the command.
namespace stagecraft {

// `main` calls this before any file is opened. Afterwards a closed pipe or a limit on file size
// fails a write, and does not kill the process.
void prepare_standard_output();

// All of the functions that print also flush.
void write_standard_output(std::string_view text);
template <typename... Arguments>
void print_out(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  write_standard_output(fmt::format(format, std::forward<Arguments>(arguments)...));
}

// JSON on one line, with U+FFFD in place of any bytes that are not UTF-8.
std::string json_text(const nlohmann::ordered_json& json);
void print_json_line(const nlohmann::ordered_json& json);

// Prints "LABEL: MESSAGE" for each message.
void print_to_stderr(std::string_view label, const std::vector<std::string>& messages);

// Throws std::runtime_error if any write to standard output has failed. A long command calls this
// as it goes.
void check_standard_output();

}  // namespace stagecraft
