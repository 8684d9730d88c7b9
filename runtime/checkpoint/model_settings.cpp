#include "runtime/checkpoint/model_settings.h"

#include <fmt/core.h>

#include <stdexcept>

#include "model/files/json_file.h"
#include "model/files/model_fields.h"
#include "runtime/checkpoint/manifest.h"

namespace stagecraft {

Settings settings_of(const ModelConfig& config) {
  return model_json(config, ModelFormat::checkpoint);
}

ModelConfig config_in(const Settings& settings, const std::string& path) {
  const ModelConfig config = as_damage([&] {
    return read_model(JsonField(settings, path, /*remedy=*/""), ModelFormat::checkpoint);
  });
  try {
    validate(config, {.samples = 1, .seq = 1});
  } catch (const std::invalid_argument& error) {
    const std::string_view why = error.what();  // its remedy is for flags, and is cut off
    throw DamagedCheckpoint(fmt::format("in '{}', {}", path, why.substr(0, why.find(';'))));
  }
  return config;
}

std::int64_t seq_in(const Settings& settings, const std::string& path) {
  return as_damage([&] { return whole_in_text(JsonField(settings, path, /*remedy=*/"")["seq"]); });
}

std::string flag_of_setting(const std::string& name, const ModelConfig& config) {
  if (name == "seq" || name == "seed") return "--" + name;
  for (const ModelField& field : model_fields(config, ModelFormat::checkpoint)) {
    if (field.key == name && !field.flag.empty()) return std::string(field.flag);
  }
  return "--model's " + name;
}

}  // namespace stagecraft
