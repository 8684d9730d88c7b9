#pragma once

#include <span>
#include <string_view>

#include "model/config.h"
#include "runtime/training/batch_size.h"

namespace stagecraft {

// A named shape, with defaults that suit it.
struct Preset {
  std::string_view name;
  ModelConfig config;  // with no positions, it has as many as the sequence length
  std::int64_t seq;
  BaseMicrobatch microbatch;
  double lr;
};

// The first is the default.
std::span<const Preset> presets();

}  // namespace stagecraft
