#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "model/config.h"
#include "runtime/training/batch_size.h"

namespace stagecraft {

// A named shape, with defaults that suit it.
struct Preset {
  std::string_view name;
  ModelConfig config;  // `positions` grows to the sequence length if that is longer
  std::int64_t seq;
  double lr;
  BaseMicrobatch microbatch = {};
};

// The first is the default.
std::span<const Preset> presets();
// Null if no preset has this name.
const Preset* find_preset(std::string_view name);
// For help and messages: "tiny, small, ...".
std::string preset_names();

}  // namespace stagecraft
