#pragma once

#include "model/layers/layer.h"

namespace stagecraft {

// The gradients of norms and biases fall out of B's kernels, but only W may accumulate. So B leaves
// them in one small tensor, laid out as the bucket's vectors are, and W adds that in one launch.
class VectorGradients {
 public:
  VectorGradients() = default;
  VectorGradients(const Bucket& bucket, int tensor)
      : tensor_(tensor), start_(bucket.matrix_size()) {
    std::int64_t filled = 0;
    for (const Parameter& parameter : bucket.parameters()) {
      if (!parameter.is_matrix) filled += parameter.size();
    }
    has_gaps_ = filled < bucket.vector_size();
  }

  // Before B writes any.
  void prepare(const LayerCall& call) const {
    if (has_gaps_) call.stream.zero(call.tensors[tensor_].data, call.tensors[tensor_].bytes());
  }

  Tensor of(const Parameter& vector, const LayerCall& call) const {
    return vector.in(call.tensors[tensor_], start_);
  }

  // The gradient of a bias that was added to a tensor whose gradient is `d_out`, if there is a
  // bias.
  void sum_columns(const Parameter& bias, const Tensor& d_out, const LayerCall& call) const {
    if (bias.size() > 0) call.ops.run(ColumnSums{.sums = of(bias, call), .x = d_out});
  }

  void add_to(const Tensor& bucket_gradient, const LayerCall& call) const {
    const Tensor& pending = call.tensors[tensor_];
    const Tensor sum = bucket_gradient.element_range(start_, pending.size());
    call.ops.run(Add{.out = sum, .a = sum, .b = pending});
  }

 private:
  int tensor_ = 0;
  std::int64_t start_ = 0;
  bool has_gaps_ = false;
};

}  // namespace stagecraft
