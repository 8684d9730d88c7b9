#pragma once

#include <stdexcept>
#include <string>

namespace stagecraft::test {

// The message with which `action` refuses its input, or nothing if it accepts it.
template <typename Action>
std::string refusal(Action action) {
  try {
    action();
  } catch (const std::invalid_argument& error) {
    return error.what();
  }
  return "";
}

}  // namespace stagecraft::test
