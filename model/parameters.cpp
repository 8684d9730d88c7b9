#include "model/parameters.h"

#include <stdexcept>

#include "kernels/device.h"

namespace stagecraft {

Parameter Bucket::add_matrix(std::string name, std::int64_t rows, std::int64_t cols,
                             float deviation, std::int64_t padding_rows) {
  if (vector_size() > 0) throw std::logic_error("the matrix " + name + " follows a vector");
  Parameter added = append({.name = std::move(name),
                            .rows = rows,
                            .cols = cols,
                            .stored_rows = rows + padding_rows,
                            .initializer = {.deviation = deviation},
                            .is_matrix = true});
  matrix_size_ = size_;
  return added;
}

Parameter Bucket::add_vector(std::string name, std::int64_t size, float value) {
  return append({.name = std::move(name),
                 .rows = 1,
                 .cols = size,
                 .stored_rows = 1,
                 .initializer = {.mean = value}});
}

Parameter Bucket::append(Parameter parameter) {
  parameter.offset = size_;
  size_ += round_up(parameter.stored_rows * parameter.cols, kAlignment / size_of(DType::bf16));
  parameters_.push_back(parameter);
  return parameter;
}

}  // namespace stagecraft
