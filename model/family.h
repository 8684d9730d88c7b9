#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <stdexcept>
#include <string_view>

#include "kernels/ops.h"

// The families of models. Code asks a family for the trait that it depends on, and never for its
// name, so a family that only recombines the traits is one more row of kFamilies.
namespace stagecraft {

enum class Positions : std::uint8_t { learned, rotary };
enum class Activation : std::uint8_t { gelu, swiglu };

// A width in proportion to the hidden size, rounded up to a multiple.
struct WidthRule {
  std::int64_t numerator;
  std::int64_t denominator = 1;
  std::int64_t multiple = 1;

  std::int64_t at(std::int64_t hidden) const {
    return round_up(ceil_div(numerator * hidden, denominator), multiple);
  }
};

// The keys of config.json and the names of tensors in a Hugging Face folder. Many families share
// one set. See model/files/hugging_face_names.h.
struct FolderNames;
extern const FolderNames kGpt2Names;
extern const FolderNames kLlamaNames;

// One `model_type` of transformers. The numbers are the values of the keys that a config.json
// leaves out, as in that type's configuration class.
struct ModelType {
  std::string_view name;
  std::string_view architecture;  // the class that has a language model's head
  std::int64_t blocks = 0;
  std::int64_t hidden = 0;
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;   // 0 for as many as there are heads
  std::int64_t mlp_width = 0;  // 0 for the family's usual width
  std::int64_t vocab = 0;
  std::int64_t positions = 0;
  std::int64_t sliding_window = 0;  // 0 if the type has no such key
  double norm_epsilon = 1e-6;
  bool tied = false;
  bool gpt2_tokenizer = false;  // whether GPT2Tokenizer is its default tokenizer class
};

struct Family {
  std::string_view name;   // the value of --family, which files store too
  std::string_view title;  // for messages
  Norm norm;               // LayerNorm has a bias, and RMSNorm has none
  Positions positions;
  Activation activation;
  bool qkv_bias = false;
  bool other_biases = false;   // on attention's output and on both products of the MLP
  bool grouped_heads = false;  // whether the count of key heads and the head size can be chosen
  bool padding_token = false;  // whether the embedding can have a row that never trains
  WidthRule usual_mlp_width;
  const FolderNames* folder_names;
  // The types that load as this family. A new export gets the first. Unused entries have no name.
  std::array<ModelType, 2> model_types;
};

// The first is the default.
inline constexpr std::array kFamilies = {
    Family{.name = "gpt2",
           .title = "GPT-2",
           .norm = Norm::layer,
           .positions = Positions::learned,
           .activation = Activation::gelu,
           .qkv_bias = true,
           .other_biases = true,
           .usual_mlp_width = {4},
           .folder_names = &kGpt2Names,
           .model_types = {ModelType{.name = "gpt2",
                                     .architecture = "GPT2LMHeadModel",
                                     .blocks = 12,
                                     .hidden = 768,
                                     .heads = 12,
                                     .vocab = 50257,
                                     .positions = 1024,
                                     .norm_epsilon = 1e-5,
                                     .tied = true,
                                     .gpt2_tokenizer = true}}},
    Family{.name = "llama",
           .title = "Llama",
           .norm = Norm::rms,
           .positions = Positions::rotary,
           .activation = Activation::swiglu,
           .grouped_heads = true,
           .padding_token = true,
           // Three matrices of 8/3 the hidden size have as many weights as GPT-2's two.
           .usual_mlp_width = {8, 3, 64},
           .folder_names = &kLlamaNames,
           .model_types = {ModelType{.name = "llama",
                                     .architecture = "LlamaForCausalLM",
                                     .blocks = 32,
                                     .hidden = 4096,
                                     .heads = 32,
                                     .mlp_width = 11008,
                                     .vocab = 32000,
                                     .positions = 2048},
                           ModelType{.name = "mistral",
                                     .architecture = "MistralForCausalLM",
                                     .blocks = 32,
                                     .hidden = 4096,
                                     .heads = 32,
                                     .kv_heads = 8,
                                     .mlp_width = 14336,
                                     .vocab = 32000,
                                     .positions = 131072,
                                     .sliding_window = 4096}}}};

// The readers of files take the table as an argument, so that a test can supply its own rows.
using Families = std::span<const Family>;

// The caller has checked the name.
constexpr const Family* family_named(std::string_view name, Families families = kFamilies) {
  for (const Family& family : families) {
    if (family.name == name) return &family;
  }
  throw std::logic_error("no model family has this name");
}

}  // namespace stagecraft
