#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "model/model.h"
#include "model/weights.h"

// Hugging Face folders of GPT-2 and Llama models. Whatever is missing, damaged or not supported
// throws std::invalid_argument.
namespace stagecraft {

inline constexpr const char* kFolderConfigName = "config.json";
inline constexpr const char* kFolderWeightsName = "model.safetensors";
inline constexpr const char* kFolderIndexName = "model.safetensors.index.json";
// In an export's config.json, where they differ from what another folder is taken to have.
inline constexpr const char* kUsualSeqField = "stagecraft_seq";
inline constexpr const char* kContextField = "stagecraft_context";
inline constexpr std::int64_t kLongestUsualSeq = 2048;  // where the limit may be 131072

struct FolderConfig {
  ModelConfig config;
  std::vector<std::string> notices;  // settings that are ignored, such as dropout
  std::int64_t usual_seq = 0;  // that of the run that exported it, or else one that suits the model
  std::int64_t context = 0;    // the positions that its weights have been trained on
};

FolderConfig read_folder_config(const std::string& folder);

// Checks at once that the folder has all of the model's parameters, and reads each only when asked.
// An untied head that the folder lacks starts as a copy of the embedding, if the folder is tied.
std::unique_ptr<WeightSource> open_folder_weights(const std::string& folder, const Model& model);

// Some rows of a parameter, as a folder holds them. Llama's folders keep Q, K and V apart, and the
// gate and `up`.
struct FolderTensor {
  std::string name;
  std::vector<std::int64_t> shape;
  std::int64_t first;  // among the parameter's elements
  std::int64_t size;
  bool transposed;  // GPT-2's blocks have [in, out]
};

std::vector<FolderTensor> folder_tensors(const ModelConfig& config, const Parameter& parameter);

// to [cols, rows] = the transpose of from [rows, cols].
void transpose(const float* from, std::int64_t rows, std::int64_t cols, float* to);

}  // namespace stagecraft
