#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/tensor.h"
#include "model/files/mapped_file.h"

namespace stagecraft {

struct StoredTensor {
  std::string dtype;  // as the file spells it: "F32"
  std::vector<std::int64_t> shape;
  std::string_view bytes;  // in the mapped file, and perhaps unaligned

  bool is_float() const { return dtype == "F32" || dtype == "BF16" || dtype == "F16"; }
  // Writes all of the tensor's elements as fp32. Requires is_float().
  void read(float* out) const;
};

// The tensors of a safetensors file, by name. They point into `file`. A damaged file throws
// std::invalid_argument.
std::map<std::string, StoredTensor> read_safetensors(const MappedFile& file);

struct PlannedTensor {
  std::string name;  // one of the model's own, which need no escaping
  std::vector<std::int64_t> shape;
};

// The bytes that precede the data in a file that holds these tensors in this order.
std::string safetensors_header(const std::vector<PlannedTensor>& tensors, DType dtype);

}  // namespace stagecraft
