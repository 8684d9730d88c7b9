#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace stagecraft {

inline constexpr const char* kGenerationConfigName = "generation_config.json";

struct GenerationConfig {
  std::vector<std::int32_t> end_tokens;
  std::vector<std::string> sampling;  // transformers' sampling settings, such as "top_p 0.9"
};

// From a folder's generation_config.json, or else its config.json. Either may be absent.
GenerationConfig read_generation_config(const std::string& folder);

}  // namespace stagecraft
