#pragma once

#include <memory>
#include <string>
#include <vector>

#include "model/model.h"
#include "model/weights.h"

// A model on disk: a Hugging Face folder, or a checkpoint. Whatever is missing, damaged or not
// supported throws std::invalid_argument.
namespace stagecraft {

struct SavedModel {
  std::string folder;  // for a run, that of its newest checkpoint
  ModelConfig config;
  std::vector<std::string> notices;

  std::int64_t usual_seq = 0;  // a checkpoint's own, or a length that suits a folder
  std::int64_t context = 0;    // the positions that its weights have been trained on
  bool byte_tokens = false;    // as in a checkpoint's manifest

  // Whether text goes in a byte at a time, if there is no tokenizer.
  bool reads_bytes() const { return byte_tokens || config.vocab == 256; }
};

// `path` is a Hugging Face folder, a run's folder, or one of the checkpoints in that.
SavedModel find_saved_model(const std::string& path);

// Takes SavedModel::folder. Changes with the weights, and not with the folder's place. Of a large
// file, only some stretches are read.
std::string weights_fingerprint(const std::string& folder);

// Takes SavedModel::folder. A checkpoint's checksums are verified as it is read.
std::unique_ptr<WeightSource> open_saved_weights(const std::string& folder, const Model& model);

}  // namespace stagecraft
