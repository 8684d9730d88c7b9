#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "model/config.h"

// The serialiser of ModelConfig. One list of fields serves every file that describes a model, and
// every message that compares two models.
namespace stagecraft {

class JsonField;

// Each released format keeps its own keys and spellings:
// - A checkpoint has every field that the model's family uses. All its values are strings.
// - A profile has only the fields that change a layer's time. It omits the default family.
// - A bench file has no rotary settings, and has null for key heads or a head size left at default.
enum class ModelFormat : std::uint8_t { checkpoint, profile, bench };

struct ModelField {
  std::string_view key;   // in the format
  std::string_view flag;  // that sets the field; empty if only a folder or a preset can
  std::string text;       // the value, as the flag would take it
};

std::vector<ModelField> model_fields(const ModelConfig& config, ModelFormat format);

// An object of the format's fields.
nlohmann::ordered_json model_json(const ModelConfig& config, ModelFormat format);
// Fields that the format lacks keep their defaults. Throws std::invalid_argument, naming the field.
// The result may still fail `validate`.
ModelConfig read_model(const JsonField& object, ModelFormat format, Families families = kFamilies);

// A number that is stored as a string, as a checkpoint's settings are.
std::int64_t whole_in_text(const JsonField& field);

}  // namespace stagecraft
