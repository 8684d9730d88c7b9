#pragma once

#include <string>

#include "runtime/checkpoint/assets.h"
#include "runtime/checkpoint/saved_model.h"

namespace stagecraft {

// The model's assets, by their paths in the export. They always include a config.json, and their
// settings are spelt so that transformers 4 and 5 read them alike. `tokenizer` is the path of the
// tokenizer to export, and may be empty.
Assets exported_assets(const SavedModel& saved, const std::string& tokenizer);

}  // namespace stagecraft
