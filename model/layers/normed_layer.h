#pragma once

#include <string>

#include "model/layers/layers.h"

namespace stagecraft {

// A layer that begins by normalizing its input: a half-block or the head.
//
// The gradients of norms and biases are by-products of B's kernels, but only W may accumulate. So B
// leaves them in the small tensor `d_vectors_`, laid out as the bucket's vectors are, and W adds
// that in one launch.
class NormedLayer : public Layer {
 protected:
  using Layer::Layer;

  // Completes the layer's last bucket with the norm's parameters, and adds F's first segment.
  void add_norm(const LayerContext& context, Bucket& bucket, const std::string& name);

  void normalize(const LayerCall& call) const;
  // Writes d_x_ from d_normed_. A half-block adds the gradient of its residual connection, whose
  // column sums are the gradient of `residual_bias`.
  void backward_through_norm(const LayerCall& call, const Tensor& d_residual = {},
                             const Parameter& residual_bias = {}) const;

  // B calls this before it writes any vector's gradient.
  void clear_vector_gaps(const LayerCall& call) const;
  Tensor gradient_of(const Parameter& vector, const LayerCall& call) const {
    return vector.in(call[d_vectors_], first_vector_);
  }
  // Takes the gradient of a bias, if there is one, from that of the tensor to which it was added.
  void sum_columns(const Parameter& bias, const Tensor& d_out, const LayerCall& call) const;
  void accumulate_vectors(const LayerCall& call) const;

  int x_ = 0;
  int d_x_ = 0;
  int stats_ = 0;
  int normed_ = 0;
  int d_normed_ = 0;
  int d_vectors_ = 0;

 private:
  Norm norm_ = Norm::layer;
  float epsilon_ = 0;
  Parameter norm_weight_;
  Parameter norm_bias_;
  std::int64_t first_vector_ = 0;  // an offset into the bucket
  std::int64_t gaps_ = 0;          // the elements that only align the vectors
};

}  // namespace stagecraft
