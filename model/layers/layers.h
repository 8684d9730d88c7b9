#pragma once

#include <memory>
#include <vector>

#include "model/config.h"
#include "model/layers/layer.h"

namespace stagecraft {

inline constexpr float kWeightDeviation = 0.02F;  // GPT-2's

struct LayerContext {
  const ModelConfig& config;
  const MicrobatchShape& shape;
  std::vector<Bucket>& buckets;  // the model's, to which a layer adds its own
};

using Layers = std::vector<std::unique_ptr<Layer>>;

std::unique_ptr<Layer> make_embedding(const LayerContext& context);
std::unique_ptr<Layer> make_attention(const LayerContext& context, std::int64_t block);
std::unique_ptr<Layer> make_mlp(const LayerContext& context, std::int64_t block);
std::unique_ptr<Layer> make_head(const LayerContext& context, const Layer& embedding);

// The embedding, an attention and an MLP half-block for each block, and the head.
Layers transformer_layers(const LayerContext& context);

}  // namespace stagecraft
