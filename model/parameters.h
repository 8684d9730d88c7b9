#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kernels/tensor.h"

namespace stagecraft {

struct Initializer {
  float mean = 0;
  float deviation = 0;
};

// One tensor of weights, and its place in its bucket. Matrices are [out, in]. The default value
// stands for one that the model lacks, such as a bias, and gives absent tensors.
struct Parameter {
  std::string name;  // global, and GPT-2's in either family: "h.3.mlp.c_fc.weight"
  std::int64_t rows = 0;
  std::int64_t cols = 0;
  std::int64_t stored_rows = 0;  // with the zero rows that pad a vocabulary
  std::int64_t offset = 0;       // in elements
  Initializer initializer;
  bool is_matrix = false;

  std::int64_t size() const { return rows * cols; }

  // Its part of a flat tensor that holds its bucket from element `start` on.
  Tensor in(const Tensor& flat, std::int64_t start = 0) const {
    if (size() == 0) return {};
    return {flat.element_range(offset - start, 0).data, flat.dtype, stored_rows, cols};
  }
};

// Parameters that lie in one flat buffer, and are reduced, sharded and updated together. Matrices
// come before vectors, so that weight decay covers a prefix. The gaps that align each are zero.
class Bucket {
 public:
  Parameter add_matrix(std::string name, std::int64_t rows, std::int64_t cols, float deviation,
                       std::int64_t padding_rows = 0);
  Parameter add_vector(std::string name, std::int64_t size, float value);

  const std::vector<Parameter>& parameters() const { return parameters_; }
  std::int64_t size() const { return size_; }
  std::int64_t matrix_size() const { return matrix_size_; }
  std::int64_t vector_size() const { return size_ - matrix_size_; }

 private:
  Parameter append(Parameter parameter);

  std::vector<Parameter> parameters_;
  std::int64_t size_ = 0;
  std::int64_t matrix_size_ = 0;
};

}  // namespace stagecraft
