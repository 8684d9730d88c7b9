#pragma once

#include <string>
#include <vector>

#include "model/layers/layers.h"
#include "model/layers/vector_gradients.h"

namespace stagecraft {

// y = x + out_proj(f(in_proj(norm(x)))). In attention, `in_proj` makes Q, K and V; in an MLP it is
// the up projection, and f is the activation function. Subclasses supply `in_proj` and f together,
// because back ends fuse them.
class HalfBlock : public Layer {
 protected:
  struct Design {
    LayerKind kind;
    std::string norm_name;  // prefixes of the parameters' names
    std::string in_name;
    std::string out_name;
    std::int64_t projected_width;  // of in_proj's result
    std::int64_t activated_width;  // of f's result
    bool in_has_bias;
  };

  // The subclass's part of F and of B.
  struct Middle {
    Kernels forward;           // from normed_, writes projected_, activated_ and `saved`
    Kernels backward;          // from d_y_, writes d_projected_ and the gradient of in_bias_
    std::vector<int> saved;    // further tensors that F writes and B reads
    std::vector<int> scratch;  // further tensors that only B uses
    bool backward_reads_activated = false;
    double flops = 0;  // of f's own products in F; B has twice as many
  };

  HalfBlock(const LayerContext& context, std::int64_t block, const Design& design);
  // The subclass's constructor ends with this.
  void add_segments(Middle middle);

  static Tensor weights(const Parameter& parameter, const LayerCall& call) {
    return parameter.in(call.buckets[0].weights);
  }

  Parameter in_weight_;
  Parameter in_bias_;
  Parameter out_weight_;
  VectorGradients vector_gradients_;
  int d_y_;
  int normed_;
  int projected_;
  int activated_;
  int d_projected_;

 private:
  void normalize(const LayerCall& call) const;
  void project_out(const LayerCall& call) const;
  void backward_through_norm(const LayerCall& call) const;
  void backward_weight(const LayerCall& call) const;

  Parameter out_bias_;
  Parameter norm_weight_;
  Parameter norm_bias_;
  Norm norm_;
  float epsilon_;
  int x_;
  int y_;
  int d_x_;
  int stats_;
  int d_normed_;
};

}  // namespace stagecraft
