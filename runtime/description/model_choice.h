#pragma once

#include <optional>
#include <string>
#include <vector>

#include "model/config.h"
#include "runtime/training/batch_size.h"

namespace stagecraft {

struct ModelChoice {
  std::string name;
  ModelConfig config;
  std::string folder;  // of Hugging Face files or of one checkpoint; empty for a preset
  std::int64_t seq;
  std::optional<std::int64_t> microbatch_size;  // if the user gave one
  BaseMicrobatch base_microbatch;
  double lr;  // one that suits it
  std::vector<std::string> notices;
  std::string tokenizer;  // its path; empty where text is read as bytes
  bool resumed = false;   // `folder` is then a checkpoint of the run itself

  // The one that was given, or else `train`'s default on plenty of data.
  std::int64_t microbatch_size_on(DeviceKind device) const;
};

}  // namespace stagecraft
