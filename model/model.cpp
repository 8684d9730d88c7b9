#include "model/model.h"

#include "model/layers/layers.h"

namespace stagecraft {

Model::Model(const ModelConfig& config, const MicrobatchShape& shape)
    : config_(config), shape_(shape) {
  validate(config, shape);
  const LayerContext context{config_, shape_, buckets_};
  layers_.push_back(make_embedding(context));
  for (std::int64_t block = 0; block < config.blocks; ++block) {
    layers_.push_back(make_attention(context, block));
    layers_.push_back(make_mlp(context, block));
  }
  layers_.push_back(make_head(context, *layers_.front()));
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
    for (const Work& pass : layer->work()) flops += pass.flops;
  }
  return flops / shape_.tokens();
}

}  // namespace stagecraft
