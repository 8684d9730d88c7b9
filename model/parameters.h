#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kernels/tensor.h"

namespace stagecraft {

// The dimension along which a parameter is divided among the ranks of the mesh's tensor axis.
enum class Cut : std::uint8_t { none, rows, columns };

// A part of a matrix: a run of the elements of some of its columns, in row-major order.
struct Region {
  std::int64_t width = 0;  // of the whole matrix
  std::int64_t first_column = 0;
  std::int64_t columns = 0;
  std::int64_t first = 0;
  std::int64_t count = 0;
};

// One tensor of weights. Matrices are [out, in], and a vector is one row. The default value stands
// for a parameter that the model lacks, such as a bias, and gives absent tensors.
struct Parameter {
  // The spec, which is the same on any mesh.
  std::string name;  // GPT-2's in every family, such as "h.3.mlp.c_fc.weight"
  std::int64_t rows = 0;
  std::int64_t cols = 0;
  std::int64_t padding_rows = 0;  // of zeros, which round a vocabulary up
  float mean = 0;                 // of the first weights, where they are random
  float deviation = 0;
  bool is_matrix = false;
  Cut cut = Cut::none;
  bool trains = true;

  // One rank's slice as it lies in its bucket. Bucket::add sets these.
  std::int64_t stored_rows = 0;  // with any padding
  std::int64_t stored_cols = 0;
  std::int64_t offset = 0;  // in elements

  std::int64_t size() const { return rows * cols; }
  // The part of the whole tensor that a slice holds, without padding.
  Region region_of(int slice) const;

  // Its part of a flat tensor that holds its bucket from element `start` on.
  Tensor in(const Tensor& flat, std::int64_t start = 0) const {
    if (size() == 0) return {};
    return {flat.element_range(offset - start, 0).data, flat.dtype, stored_rows, stored_cols};
  }
};

// Parameters that lie in one flat buffer, and are reduced, sharded and updated together. Matrices
// come before vectors, so that weight decay covers a prefix. The gaps that align each are zero.
class Bucket {
 public:
  // With several slices, every parameter must be cut, and a rank's buffer holds one slice of each.
  explicit Bucket(int slices = 1) : slices_(slices) {}

  // Either all of a bucket's parameters train, or none does.
  Parameter add(Parameter spec);
  Parameter add_matrix(std::string name, std::int64_t rows, std::int64_t cols, float deviation,
                       std::int64_t padding_rows = 0);
  Parameter add_vector(std::string name, std::int64_t size, float value);

  const std::vector<Parameter>& parameters() const { return parameters_; }
  int slices() const { return slices_; }
  bool trains() const { return parameters_.front().trains; }
  // In elements, on one rank.
  std::int64_t size() const { return size_; }
  std::int64_t matrix_size() const { return matrix_size_; }
  std::int64_t vector_size() const { return size_ - matrix_size_; }

 private:
  int slices_;
  std::vector<Parameter> parameters_;
  std::int64_t size_ = 0;
  std::int64_t matrix_size_ = 0;
};

}  // namespace stagecraft
