#include "model/parameters.h"

#include <algorithm>
#include <stdexcept>

#include "kernels/device.h"

namespace stagecraft {

Region Parameter::region_of(int slice) const {
  if (cut == Cut::columns) return {cols, slice * stored_cols, stored_cols, 0, rows * stored_cols};
  const std::int64_t first_row = std::min(rows, slice * stored_rows);
  return {cols, 0, cols, first_row * cols, std::min(stored_rows, rows - first_row) * cols};
}

Parameter Bucket::add(Parameter spec) {
  const std::int64_t padded_rows = spec.rows + spec.padding_rows;
  spec.stored_rows = padded_rows / (spec.cut == Cut::rows ? slices_ : 1);
  spec.stored_cols = spec.cols / (spec.cut == Cut::columns ? slices_ : 1);
  const std::int64_t stored = spec.stored_rows * spec.stored_cols;
  if (stored * slices_ != padded_rows * spec.cols || (spec.is_matrix && vector_size() > 0) ||
      (!parameters_.empty() && spec.trains != trains())) {
    throw std::logic_error("the parameter " + spec.name + " does not suit its bucket");
  }
  spec.offset = size_;
  size_ += round_up(stored, kAlignment / size_of(DType::bf16));
  if (spec.is_matrix) matrix_size_ = size_;
  return parameters_.emplace_back(std::move(spec));
}

Parameter Bucket::add_matrix(std::string name, std::int64_t rows, std::int64_t cols,
                             float deviation, std::int64_t padding_rows) {
  return add({.name = std::move(name),
              .rows = rows,
              .cols = cols,
              .padding_rows = padding_rows,
              .deviation = deviation,
              .is_matrix = true});
}

Parameter Bucket::add_vector(std::string name, std::int64_t size, float value) {
  return add({.name = std::move(name), .rows = 1, .cols = size, .mean = value});
}

}  // namespace stagecraft
