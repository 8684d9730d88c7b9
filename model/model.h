#pragma once

#include <functional>
#include <vector>

#include "model/config.h"
#include "model/layers/layers.h"

namespace stagecraft {

// The whole model as a list of layers. It is a description, which every rank has in full. It holds
// no weights and needs no device.
class Model {
 public:
  using MakeLayers = std::function<Layers(const LayerContext&)>;

  // Throws std::invalid_argument as `validate` does.
  Model(const ModelConfig& config, const MicrobatchShape& shape,
        const MakeLayers& make_layers = transformer_layers);

  const ModelConfig& config() const { return config_; }
  const MicrobatchShape& shape() const { return shape_; }
  static int layers_for(const ModelConfig& config) {
    return static_cast<int>(2 * config.blocks + 2);
  }
  int layer_count() const { return static_cast<int>(layers_.size()); }
  const Layer& layer(int index) const { return *layers_[index]; }
  const std::vector<Bucket>& buckets() const { return buckets_; }

  // The shape of the residual stream, which passes between the transformer's layers.
  Tensor residual() const { return {nullptr, shape_.dtype, shape_.tokens(), config_.hidden}; }
  std::int64_t parameter_count() const;
  // Of F, B and W together: 6 for each weight in a product, and 6 L C T for causal attention.
  double flops_per_token() const;

 private:
  ModelConfig config_;
  MicrobatchShape shape_;
  std::vector<Bucket> buckets_;
  Layers layers_;
};

}  // namespace stagecraft
