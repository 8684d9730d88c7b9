#pragma once

#include <cudnn.h>

#include <array>
#include <cstdint>
#include <map>
#include <vector>

// A graph of cuDNN's backend API, and its arithmetic. It knows nothing of attention, which the
// frontend spells out in matrix products, reductions and pointwise operations.
namespace stagecraft::emulator {

using Index = std::array<std::int64_t, 4>;
using Uid = std::int64_t;

struct GraphTensor {
  // A virtual tensor has no memory, and one that is passed by value is a scalar on the host.
  enum class Home : std::uint8_t { device, by_value, is_virtual };

  Home home;
  cudnnDataType_t type;
  Index dims;
  Index strides;
  std::int64_t alignment;
  bool written = false;  // by an operation

  std::int64_t element_bytes() const { return type == CUDNN_DATA_BFLOAT16 ? 2 : 4; }
  // In elements, from the first to past the last.
  std::int64_t extent() const;
};

struct Operation {
  cudnnBackendDescriptorType_t kind;
  std::vector<Uid> inputs;
  Uid output;
  int mode = 0;  // a cudnnPointwiseMode_t, or a cudnnReduceTensorOp_t
  std::int64_t axis = 0;
};

struct OperationGraph {
  std::map<Uid, GraphTensor> tensors;
  std::vector<Operation> operations;  // each after those that make its inputs
};

// What one execution works on.
struct Operands {
  std::map<Uid, void*> pointers;
  std::map<Uid, float> scalars;
};

// Consecutive bytes of a tensor, from its first.
struct Run {
  std::int64_t offset;
  std::int64_t bytes;
};
std::vector<Run> runs_of(const GraphTensor& tensor);

// It is a fault if an operation's shapes do not fit.
void check_shapes(const OperationGraph& graph);

// Works in fp32, and rounds each tensor to its type. Results are stored `gain` times too large.
void evaluate(const OperationGraph& graph, const Operands& operands, float gain);

}  // namespace stagecraft::emulator
