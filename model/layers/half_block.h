#pragma once

#include <string>
#include <vector>

#include "model/layers/normed_layer.h"

namespace stagecraft {

// y = x + out_proj(f(in_proj(norm(x)))). In attention, `in_proj` makes Q, K and V; in an MLP it is
// the up projection, and f is the activation function. Subclasses supply `in_proj` and f together,
// because back ends fuse them.
class HalfBlock : public NormedLayer {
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

  // What the subclass's parts of F and of B need.
  struct Middle {
    std::vector<int> saved;  // further tensors that F writes and B reads
    bool backward_reads_activated = false;
    bool fuses_out_projection = false;  // backward_middle starts from d_y_, not d_activated_
    double flops = 0;                   // of f's own products in F; B has twice as many
  };

  HalfBlock(const LayerContext& context, std::int64_t block, const Design& design);
  // The subclass's constructor ends with this.
  void add_segments(Middle middle);
  // From normed_, writes projected_, activated_ and Middle::saved.
  virtual void forward_middle(const LayerCall& call) const = 0;
  // From d_activated_, writes d_projected_ and the gradient of in_bias_.
  virtual void backward_middle(const LayerCall& call) const = 0;

  void project_in(const LayerCall& call) const;
  static Tensor weights(const Parameter& parameter, const LayerCall& call) {
    return parameter.in(call.buckets[0].weights);
  }

  Parameter in_weight_;
  Parameter in_bias_;
  Parameter out_weight_;
  int d_y_;
  int projected_;
  int activated_;
  int d_activated_;
  int d_projected_;

 private:
  void project_out(const LayerCall& call) const;
  void backward_to_norm(const LayerCall& call) const;
  void backward_weight(const LayerCall& call) const;

  Parameter out_bias_;
  int y_;
};

}  // namespace stagecraft
