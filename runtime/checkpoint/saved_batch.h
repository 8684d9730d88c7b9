#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "comm/process_group.h"

namespace stagecraft {

// The samples in a step of the run that has saved in this folder, from the progress between its two
// newest checkpoints, or up to its only one. Empty if it has none. Changes nothing in the folder.
// All ranks call this together; it throws AgreedFailure.
std::optional<std::int64_t> saved_batch(ProcessGroup& group, const std::filesystem::path& run);

}  // namespace stagecraft
