#include "tests/emulator/libraries/operation_graph.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/tensor.h"
#include "tests/emulator/device/memory.h"
#include "tests/emulator/state.h"

namespace stagecraft::emulator {
namespace {

// The last index runs fastest.
template <typename Visit>
void for_each_index(const Index& dims, const Visit& visit) {
  Index at;
  for (at[0] = 0; at[0] < dims[0]; ++at[0]) {
    for (at[1] = 0; at[1] < dims[1]; ++at[1]) {
      for (at[2] = 0; at[2] < dims[2]; ++at[2]) {
        for (at[3] = 0; at[3] < dims[3]; ++at[3]) visit(at);
      }
    }
  }
}

std::int64_t offset_of(const Index& at, const Index& strides) {
  return at[0] * strides[0] + at[1] * strides[1] + at[2] * strides[2] + at[3] * strides[3];
}

// A tensor's values, densely. Indices and booleans are floats too.
struct Array {
  Index dims{};
  std::vector<float> values = std::vector<float>(dims[0] * dims[1] * dims[2] * dims[3]);

  // Where an index into `larger` falls. Each element stands for a group of neighbours there, which
  // covers both broadcasting and grouped heads.
  std::int64_t place(const Index& at, const Index& larger) const {
    std::int64_t place = 0;
    for (int axis = 0; axis < 4; ++axis) {
      place *= dims[axis];
      if (dims[axis] == 1) continue;
      place += dims[axis] == larger[axis] ? at[axis] : at[axis] / (larger[axis] / dims[axis]);
    }
    return place;
  }
};

bool divides(const Index& smaller, const Index& larger) {
  return std::ranges::equal(smaller, larger, [](auto x, auto y) { return y % x == 0; });
}

void touch_runs(const GraphTensor& tensor, const void* data, Access access) {
  for (const auto [offset, bytes] : runs_of(tensor)) {
    touch(static_cast<const std::byte*>(data) + offset, bytes, access);
  }
}

Array load(const GraphTensor& tensor, const void* data) {
  touch_runs(tensor, data, Access::read);
  Array array{tensor.dims};
  float* value = array.values.data();
  for_each_index(tensor.dims, [&](const Index& at) {
    const std::int64_t offset = offset_of(at, tensor.strides);
    *value++ = tensor.type == CUDNN_DATA_FLOAT
                   ? static_cast<const float*>(data)[offset]
                   : from_bf16(static_cast<const std::uint16_t*>(data)[offset]);
  });
  return array;
}

void store(const Array& array, float gain, const GraphTensor& tensor, void* data) {
  touch_runs(tensor, data, Access::write);
  const float* value = array.values.data();
  for_each_index(tensor.dims, [&](const Index& at) {
    const std::int64_t offset = offset_of(at, tensor.strides);
    if (tensor.type == CUDNN_DATA_FLOAT) {
      static_cast<float*>(data)[offset] = gain * *value++;
    } else {
      static_cast<std::uint16_t*>(data)[offset] = to_bf16(gain * *value++);
    }
  });
}

float pointwise(const Operation& operation, const std::array<float, 3>& inputs, const Index& at) {
  const auto [x, b, predicate] = inputs;
  switch (operation.mode) {
    case CUDNN_POINTWISE_IDENTITY: return x;
    case CUDNN_POINTWISE_ADD: return x + b;
    case CUDNN_POINTWISE_SUB: return x - b;
    case CUDNN_POINTWISE_MUL: return x * b;
    case CUDNN_POINTWISE_DIV: return x / b;
    case CUDNN_POINTWISE_EXP: return std::exp(x);
    case CUDNN_POINTWISE_LOG: return std::log(x);
    case CUDNN_POINTWISE_GEN_INDEX: return at[operation.axis];
    case CUDNN_POINTWISE_CMP_GE: return x >= b;
    case CUDNN_POINTWISE_BINARY_SELECT: return predicate != 0 ? x : b;
    default: fault(fmt::format("cuDNN's pointwise mode {} is not emulated", operation.mode));
  }
}

void map(const Operation& operation, const std::vector<const Array*>& inputs, Array& y) {
  float* value = y.values.data();
  for_each_index(y.dims, [&](const Index& at) {
    std::array<float, 3> elements{};
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      elements[i] = inputs[i]->values[inputs[i]->place(at, y.dims)];
    }
    *value++ = pointwise(operation, elements, at);
  });
}

void reduce(int mode, const Array& x, Array& y) {
  const bool sums = mode == CUDNN_REDUCE_TENSOR_ADD;
  require(sums || mode == CUDNN_REDUCE_TENSOR_MAX, "cuDNN's reduction {} is not emulated", mode);
  std::ranges::fill(y.values, sums ? 0 : -std::numeric_limits<float>::infinity());
  const float* value = x.values.data();
  for_each_index(x.dims, [&](const Index& at) {
    float& total = y.values[y.place(at, x.dims)];
    total = sums ? total + *value : std::max(total, *value);
    ++value;
  });
}

// c [.., m, n] = a [.., m, k] b [.., k, n]
void multiply(const Array& a, const Array& b, Array& c) {
  const auto [samples, heads, m, n] = c.dims;
  const std::int64_t k = a.dims[3];
  for_each_index({samples, heads, m, 1}, [&](const Index& at) {
    const float* left = &a.values[a.place(at, {samples, heads, m, k})];
    const float* right = &b.values[b.place({at[0], at[1], 0, 0}, {samples, heads, k, n})];
    float* row = &c.values[c.place(at, c.dims)];
    for (std::int64_t inner = 0; inner < k; ++inner, right += n) {
      for (std::int64_t col = 0; col < n; ++col) row[col] += left[inner] * right[col];
    }
  });
}

// Another view of the same memory, which is how the frontend transposes.
void reshape(const Array& x, const GraphTensor& from, const GraphTensor& to, Array& y) {
  std::vector<float> memory(from.extent(), std::numeric_limits<float>::quiet_NaN());
  const float* in = x.values.data();
  for_each_index(x.dims, [&](const Index& at) { memory[offset_of(at, from.strides)] = *in++; });
  float* out = y.values.data();
  for_each_index(y.dims, [&](const Index& at) { *out++ = memory[offset_of(at, to.strides)]; });
}

bool shapes_fit(const Operation& operation, const OperationGraph& graph) {
  const GraphTensor& x = graph.tensors.at(operation.inputs.front());
  const GraphTensor& y = graph.tensors.at(operation.output);
  switch (operation.kind) {
    case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR: {
      const Index& a = x.dims;
      const Index& b = graph.tensors.at(operation.inputs.back()).dims;
      return a[2] == y.dims[2] && a[3] == b[2] && b[3] == y.dims[3] &&
             divides({a[0], a[1], 1, 1}, y.dims) && divides({b[0], b[1], 1, 1}, y.dims);
    }
    case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR: return divides(y.dims, x.dims);
    case CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR: return x.extent() == y.extent();
    default:
      return std::ranges::all_of(operation.inputs, [&](Uid uid) {
        return std::ranges::equal(graph.tensors.at(uid).dims, y.dims,
                                  [](auto in, auto out) { return in == 1 || in == out; });
      });
  }
}

}  // namespace

std::int64_t GraphTensor::extent() const {
  return 1 + offset_of({dims[0] - 1, dims[1] - 1, dims[2] - 1, dims[3] - 1}, strides);
}

std::vector<Run> runs_of(const GraphTensor& tensor) {
  Index starts = tensor.dims;
  std::int64_t length = 1;
  for (int axis = 0; axis < 4 && length == 1; ++axis) {
    if (tensor.strides[axis] == 1) std::swap(length, starts[axis]);
  }
  std::vector<Run> runs;
  const std::int64_t bytes = tensor.element_bytes();
  for_each_index(starts, [&](const Index& at) {
    runs.push_back({offset_of(at, tensor.strides) * bytes, length * bytes});
  });
  return runs;
}

void check_shapes(const OperationGraph& graph) {
  for (const Operation& operation : graph.operations) {
    if (shapes_fit(operation, graph)) continue;
    std::vector<Index> inputs;
    inputs.reserve(operation.inputs.size());
    for (const Uid uid : operation.inputs) inputs.push_back(graph.tensors.at(uid).dims);
    fault(fmt::format("an operation of cuDNN's cannot make {} from {}",
                      graph.tensors.at(operation.output).dims, fmt::join(inputs, " and ")));
  }
}

void evaluate(const OperationGraph& graph, const Operands& operands, float gain) {
  std::map<Uid, Array> arrays;
  for (const auto& [uid, tensor] : graph.tensors) {
    if (tensor.written) continue;
    arrays[uid] = tensor.home == GraphTensor::Home::by_value
                      ? Array{tensor.dims, {operands.scalars.at(uid)}}
                      : load(tensor, operands.pointers.at(uid));
  }
  std::map<Uid, int> readers;
  for (const Operation& operation : graph.operations) {
    for (const Uid uid : operation.inputs) ++readers[uid];
  }

  for (const Operation& operation : graph.operations) {
    std::vector<const Array*> inputs;
    inputs.reserve(operation.inputs.size());
    for (const Uid uid : operation.inputs) inputs.push_back(&arrays.at(uid));
    const GraphTensor& tensor = graph.tensors.at(operation.output);
    Array& result = arrays[operation.output] = {tensor.dims};
    switch (operation.kind) {
      case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR:
        multiply(*inputs[0], *inputs[1], result);
        break;
      case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR:
        reduce(operation.mode, *inputs[0], result);
        break;
      case CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR:
        reshape(*inputs[0], graph.tensors.at(operation.inputs[0]), tensor, result);
        break;
      default: map(operation, inputs, result);
    }
    if (tensor.type == CUDNN_DATA_BFLOAT16) {
      for (float& value : result.values) value = from_bf16(to_bf16(value));
    }
    if (tensor.home == GraphTensor::Home::device) {
      store(result, gain, tensor, operands.pointers.at(operation.output));
    }
    // A dozen of these hold every score.
    for (const Uid uid : operation.inputs) {
      if (--readers[uid] == 0) arrays.erase(uid);
    }
  }
}

}  // namespace stagecraft::emulator
