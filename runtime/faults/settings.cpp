#include "runtime/faults/settings.h"

#include <fmt/core.h>

#include <sstream>
#include <stdexcept>

namespace stagecraft {

std::optional<std::string> find_difference(const Settings& first, const Settings& second) {
  for (const auto& [name, value] : first) {
    const auto other = second.find(name);
    if (other != second.end() && other->second != value) return name;
  }
  return std::nullopt;
}

void require_same_settings(ProcessGroup& group, const Settings& own) {
  std::string packed;
  for (const auto& [name, value] : own) packed.append(name + '\0').append(value + '\0');
  std::istringstream fields(group.broadcast(packed, 0));
  Settings leader;
  for (std::string name; std::getline(fields, name, '\0');)
    std::getline(fields, leader[name], '\0');
  group.agree([&] {
    if (const std::optional<std::string> name = find_difference(own, leader)) {
      throw std::invalid_argument(
          fmt::format("{} is '{}', but on rank 0 it is '{}', and all ranks must agree; give every "
                      "rank the same program, flags and files",
                      *name, own.at(*name), leader.at(*name)));
    }
  });
}

}  // namespace stagecraft
