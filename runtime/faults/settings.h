#pragma once

#include <map>
#include <optional>
#include <string>

#include "comm/process_group.h"

namespace stagecraft {

// Values as text, by the name that a user knows them by.
using Settings = std::map<std::string, std::string>;

// The name of the first setting that both have, with different values.
std::optional<std::string> find_difference(const Settings& first, const Settings& second);

// All ranks call this together. Throws AgreedFailure unless they have rank 0's settings.
void require_same_settings(ProcessGroup& group, const Settings& own);

}  // namespace stagecraft
