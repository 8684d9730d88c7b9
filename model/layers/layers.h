#pragma once

#include <memory>
#include <vector>

#include "model/config.h"
#include "model/layers/layer.h"

// Each of these adds the parameter buckets that its layer brings to `buckets`.
namespace stagecraft {

inline constexpr float kWeightDeviation = 0.02F;  // GPT-2's

struct LayerContext {
  const ModelConfig& config;
  const MicrobatchShape& shape;
  std::vector<Bucket>& buckets;
};

std::unique_ptr<Layer> make_embedding(const LayerContext& context);
std::unique_ptr<Layer> make_attention(const LayerContext& context, std::int64_t block);
std::unique_ptr<Layer> make_mlp(const LayerContext& context, std::int64_t block);
std::unique_ptr<Layer> make_head(const LayerContext& context, const Layer& embedding);

}  // namespace stagecraft
