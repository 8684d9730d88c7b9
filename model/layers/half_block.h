#pragma once

#include <string>

#include "model/layers/layers.h"
#include "model/layers/vector_gradients.h"

namespace stagecraft {

// y = x + project(mix(expand(norm(x)))), where `expand` and `project` are linear and `mix` is
// attention or an activation function. Subclasses supply the middle, which back ends fuse with the
// products beside it.
class HalfBlock : public Layer {
 public:
  void forward(const LayerCall& call) const final;
  void backward_input(const LayerCall& call) const final;
  void backward_weight(const LayerCall& call) const final;
  void recompute(const LayerCall& call, Recompute level) const final;

 protected:
  struct Design {
    LayerKind kind;
    std::string norm_name;  // prefixes of the parameters' names
    std::string expand_name;
    std::string project_name;
    std::int64_t expanded_width;
    std::int64_t mixed_width;
    bool expand_has_bias;
  };

  HalfBlock(const LayerContext& context, std::int64_t block, const Design& design);

  // From normed_, writes expanded_ and mixed_.
  virtual void expand_and_mix(const LayerCall& call) const = 0;
  // Writes mixed_ again, if that is marked cheap.
  virtual void mix_again(const LayerCall& /*call*/) const {}
  // From d_y, writes d_expanded_ and the gradient of expand_bias_, if there is one.
  virtual void backward_to_expanded(const LayerCall& call) const = 0;

  static Tensor weights(const Parameter& parameter, const LayerCall& call) {
    return parameter.in(call.buckets[0].weights);
  }

  Parameter expand_weight_;
  Parameter expand_bias_;
  Parameter project_weight_;
  VectorGradients vector_gradients_;
  int normed_;
  int expanded_;
  int mixed_;
  int d_expanded_;

 private:
  void normalize(const LayerCall& call) const;

  Parameter project_bias_;
  Parameter norm_weight_;
  Parameter norm_bias_;
  Norm norm_;
  float epsilon_;
  int stats_;
  int d_normed_;
};

}  // namespace stagecraft
