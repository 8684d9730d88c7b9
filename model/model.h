#pragma once

#include <memory>
#include <vector>

#include "model/config.h"
#include "model/layers/layer.h"

namespace stagecraft {

// The whole model as a list of layers: the embedding, two half-blocks for each block, and the head.
// It is a description, which every rank has in full; it holds no weights and needs no device.
class Model {
 public:
  // Throws std::invalid_argument as `validate` does.
  Model(const ModelConfig& config, const MicrobatchShape& shape);

  const ModelConfig& config() const { return config_; }
  const MicrobatchShape& shape() const { return shape_; }
  static int layers_for(const ModelConfig& config) {
    return static_cast<int>(2 * config.blocks + 2);
  }
  int layer_count() const { return static_cast<int>(layers_.size()); }
  const Layer& layer(int index) const { return *layers_[index]; }
  const std::vector<Bucket>& buckets() const { return buckets_; }

  // The shape of what passes between layers.
  Tensor residual() const { return {nullptr, shape_.dtype, shape_.tokens(), config_.hidden}; }
  std::int64_t parameter_count() const;
  // Of F, B and W together: 6 for each weight in a product, and 6 L C T for causal attention.
  double flops_per_token() const;

 private:
  ModelConfig config_;
  MicrobatchShape shape_;
  std::vector<Bucket> buckets_;
  std::vector<std::unique_ptr<Layer>> layers_;
};

}  // namespace stagecraft
