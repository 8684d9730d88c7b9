#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <utility>

namespace stagecraft {

// A rule for the user's input. Unless it holds, throws std::invalid_argument with the refusal.
template <typename... Values>
void require(bool holds, fmt::format_string<Values...> refusal, Values&&... values) {
  if (!holds) throw std::invalid_argument(fmt::format(refusal, std::forward<Values>(values)...));
}

}  // namespace stagecraft
