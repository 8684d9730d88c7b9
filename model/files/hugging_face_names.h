#pragma once

#include <map>
#include <string_view>
#include <vector>

#include "model/family.h"

namespace stagecraft {

// How a Hugging Face folder spells a model. The keys that every family spells alike, such as
// vocab_size, are in hugging_face_config.cpp.
struct FolderNames {
  // Keys of config.json.
  std::string_view blocks = "num_hidden_layers";
  std::string_view hidden = "hidden_size";
  std::string_view heads = "num_attention_heads";
  std::string_view positions = "max_position_embeddings";
  std::string_view mlp_width;
  std::string_view norm_epsilon;
  std::string_view activation;
  std::vector<std::string_view> biases;    // switches that must equal Family::other_biases
  std::map<std::string_view, bool> fixed;  // switches of which only this value is supported
  std::vector<std::string_view> dropouts;  // rates, which are ignored with a notice

  // A tensor's name is `prefix`, then in a block `block_prefix` and its index, then the module, and
  // last "weight" or "bias". The head has no prefix.
  std::string_view prefix;
  std::string_view block_prefix;
  // The folder's modules for each of ours. Several hold the parts of a fused matrix, in order. A
  // module that is not listed keeps our name.
  std::map<std::string_view, std::vector<std::string_view>> modules;
  bool transposed = false;  // whether the blocks' matrices are stored [in, out]
};

}  // namespace stagecraft
