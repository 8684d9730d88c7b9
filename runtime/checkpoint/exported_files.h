#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "model/config.h"
#include "runtime/checkpoint/assets.h"
#include "runtime/checkpoint/saved_model.h"

// What an export says in its files of settings, in words that transformers 4 and 5 read alike.
namespace stagecraft {

// The model's companions by their paths in the export, with a config.json, and with the tokenizer
// at this path, which may be empty.
Assets exported_assets(const SavedModel& saved, const std::string& tokenizer);

// A config.json for a model that came with none.
std::string new_config(const ModelConfig& config, std::optional<std::int32_t> begin_of_text = {},
                       std::optional<std::int32_t> end_of_text = {});
// A config.json, brought up to date with what training and exporting can change.
std::string exported_config(const std::string& original, const ModelConfig& config, DType dtype);

}  // namespace stagecraft
