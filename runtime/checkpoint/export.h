#pragma once

#include <cstdint>
#include <filesystem>

#include "model/model.h"
#include "model/weights.h"
#include "runtime/checkpoint/assets.h"
#include "runtime/checkpoint/export_folder.h"

namespace stagecraft {

struct ExportFormat {
  DType dtype = DType::fp32;
  std::int64_t shard_bytes = 5'000'000'000;  // a file is larger only if one parameter is
};

// Writes a Hugging Face folder, with one parameter in memory at a time. Its files come into view
// only when all are written, and replace those of an earlier export and no others.
// The assets must include a config.json.
// Throws std::invalid_argument if the folder cannot be written, or another file is in the way.
ExportedFiles export_model(const Model& model, const WeightSource& weights, Assets assets,
                           const ExportFormat& format, const std::filesystem::path& folder);

}  // namespace stagecraft
