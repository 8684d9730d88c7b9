#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "kernels/tensor.h"

namespace stagecraft {

// GPT-2 has LayerNorm, learned positions, GELU and biases. Llama has RMSNorm, rotary positions,
// SwiGLU and no biases.
enum class Family : std::uint8_t { gpt2, llama };

constexpr std::string_view name_of(Family family) {
  return family == Family::gpt2 ? "gpt2" : "llama";
}

// In a head of size D, pair j turns by theta^(-2j / D) radians a position, before any scaling.
struct Rope {
  double theta = 10000;
  double factor = 1;  // slows the pairs down, to stretch the context
  // With this, as in Llama 3, only pairs that turn less than `low_turns` times in so many positions
  // are slowed in full, and those that turn more than `high_turns` times are not slowed at all.
  std::int64_t original_positions = 0;
  double low_turns = 1;
  double high_turns = 4;

  bool operator==(const Rope&) const = default;
};

struct ModelConfig {
  std::int64_t blocks = 0;  // each an attention and an MLP half-block
  std::int64_t hidden = 0;
  std::int64_t heads = 0;
  std::int64_t mlp_width = 0;  // the MLP's width
  std::int64_t vocab = 0;
  std::int64_t positions = 0;
  bool tied = true;  // whether the head uses the embedding's table
  float norm_epsilon = 1e-5F;
  Family family = Family::gpt2;

  // Llama's alone.
  std::optional<std::int64_t> given_kv_heads;
  std::optional<std::int64_t> given_head_size;
  Rope rope;
  std::int64_t padding_token = -1;  // the embedding gives its row no gradient

  bool is_llama() const { return family == Family::llama; }
  std::int64_t kv_heads() const { return given_kv_heads.value_or(heads); }
  std::int64_t head_size() const { return given_head_size.value_or(hidden / heads); }
  std::int64_t head_group() const { return heads / kv_heads(); }
  std::int64_t query_width() const { return heads * head_size(); }
  std::int64_t key_width() const { return kv_heads() * head_size(); }
  std::int64_t qkv_width() const { return query_width() + 2 * key_width(); }
  // Of the MLP's first product, which in Llama makes both the gate and `up`.
  std::int64_t mlp_expanded_width() const { return is_llama() ? 2 * mlp_width : mlp_width; }
  // Tensor cores want whole tiles. The extra rows stay zero and out of the softmax.
  std::int64_t padded_vocab() const { return round_up(vocab, 64); }
  bool operator==(const ModelConfig&) const = default;
};

// What one pass of a layer works on.
struct MicrobatchShape {
  std::int64_t samples = 1;
  std::int64_t seq = 1;
  DType dtype = DType::fp32;
  std::int64_t logit_bytes = std::int64_t{512} << 20;  // the head's chunks are about this at most

  std::int64_t tokens() const { return samples * seq; }
  bool operator==(const MicrobatchShape&) const = default;
};

// Throws std::invalid_argument for a model that cannot be built, or cannot take this shape.
void validate(const ModelConfig& config, const MicrobatchShape& shape);

// As the op Rotary takes them.
std::vector<std::uint64_t> rotary_steps(const Rope& rope, std::int64_t head_size);

}  // namespace stagecraft
