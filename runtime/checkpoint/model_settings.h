#pragma once

#include <cstdint>
#include <string>

#include "model/config.h"
#include "runtime/faults/settings.h"

// The model's part of a checkpoint's settings.
namespace stagecraft {

Settings settings_of(const ModelConfig& config);

// These throw DamagedCheckpoint, naming `path`, for a setting that is missing or cannot be.
ModelConfig config_in(const Settings& settings, const std::string& path);
std::int64_t seq_in(const Settings& settings, const std::string& path);

// The flag that changes a setting of a run with this model, for a message.
std::string flag_of_setting(const std::string& name, const ModelConfig& config);

}  // namespace stagecraft
