#include "model/model.h"

namespace stagecraft {

Layers transformer_layers(const LayerContext& context) {
  Layers layers;
  layers.push_back(make_embedding(context));
  for (std::int64_t block = 0; block < context.config.blocks; ++block) {
    layers.push_back(make_attention(context, block));
    layers.push_back(make_mlp(context, block));
  }
  layers.push_back(make_head(context, *layers.front()));
  return layers;
}

Model::Model(const ModelConfig& config, const MicrobatchShape& shape, const MakeLayers& make_layers)
    : config_(config), shape_(shape) {
  validate(config, shape);
  layers_ = make_layers({config_, shape_, buckets_});
}

std::int64_t Model::parameter_count() const {
  std::int64_t count = 0;
  for (const Bucket& bucket : buckets_) {
    for (const Parameter& parameter : bucket.parameters()) count += parameter.size();
  }
  return count;
}

double Model::flops_per_token() const {
  double flops = 0;
  for (const auto& layer : layers_) {
    for (const Pass pass : {Pass::F, Pass::B, Pass::W}) flops += layer->work(pass).flops;
  }
  return flops / shape_.tokens();
}

}  // namespace stagecraft
