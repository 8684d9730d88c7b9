#include "tests/emulator/libraries/cudnn_descriptor.h"

#include <algorithm>
#include <initializer_list>
#include <utility>

#include "tests/emulator/state.h"

namespace stagecraft::emulator {
namespace {

using Name = Descriptor::Name;
using Type = Descriptor::Type;

// Any other attribute would change what a graph means, and so must not be ignored.
Type type_of(Name name) {
  switch (name) {
    case CUDNN_ATTR_ENGINECFG_ENGINE:
    case CUDNN_ATTR_ENGINECFG_KNOB_CHOICES:
    case CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH:
    case CUDNN_ATTR_ENGINEHEUR_RESULTS:
    case CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG:
    case CUDNN_ATTR_OPERATIONGRAPH_OPS:
    case CUDNN_ATTR_OPERATION_MATMUL_ADESC:
    case CUDNN_ATTR_OPERATION_MATMUL_BDESC:
    case CUDNN_ATTR_OPERATION_MATMUL_CDESC:
    case CUDNN_ATTR_OPERATION_MATMUL_DESC:
    case CUDNN_ATTR_OPERATION_POINTWISE_BDESC:
    case CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR:
    case CUDNN_ATTR_OPERATION_POINTWISE_TDESC:
    case CUDNN_ATTR_OPERATION_POINTWISE_XDESC:
    case CUDNN_ATTR_OPERATION_POINTWISE_YDESC:
    case CUDNN_ATTR_OPERATION_REDUCTION_DESC:
    case CUDNN_ATTR_OPERATION_REDUCTION_XDESC:
    case CUDNN_ATTR_OPERATION_REDUCTION_YDESC:
    case CUDNN_ATTR_OPERATION_RESHAPE_XDESC:
    case CUDNN_ATTR_OPERATION_RESHAPE_YDESC:
#if CUDNN_VERSION >= 90500
    case CUDNN_ATTR_EXECUTION_PLAN_KERNEL_CACHE:
    case CUDNN_ATTR_KERNEL_CACHE_OPERATION_GRAPH:
#endif
      return CUDNN_TYPE_BACKEND_DESCRIPTOR;
    case CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE:
    case CUDNN_ATTR_ENGINE_GLOBAL_INDEX:
    case CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE:
    case CUDNN_ATTR_POINTWISE_AXIS:
    case CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT:
    case CUDNN_ATTR_TENSOR_DIMENSIONS:
    case CUDNN_ATTR_TENSOR_STRIDES:
    case CUDNN_ATTR_TENSOR_UNIQUE_ID:
    case CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS: return CUDNN_TYPE_INT64;
    case CUDNN_ATTR_MATMUL_COMP_TYPE:
    case CUDNN_ATTR_POINTWISE_MATH_PREC:
    case CUDNN_ATTR_REDUCTION_COMP_TYPE:
    case CUDNN_ATTR_TENSOR_DATA_TYPE: return CUDNN_TYPE_DATA_TYPE;
#if CUDNN_VERSION >= 91100
    case CUDNN_ATTR_REDUCTION_IS_DETERMINISTIC:
#endif
    case CUDNN_ATTR_TENSOR_IS_BY_VALUE:
    case CUDNN_ATTR_TENSOR_IS_VIRTUAL: return CUDNN_TYPE_BOOLEAN;
    case CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS:
    case CUDNN_ATTR_VARIANT_PACK_WORKSPACE: return CUDNN_TYPE_VOID_PTR;
    case CUDNN_ATTR_OPERATION_POINTWISE_ALPHA1:  // the frontend has no way to make them other than
                                                 // 1
    case CUDNN_ATTR_OPERATION_POINTWISE_ALPHA2: return CUDNN_TYPE_FLOAT;
    case CUDNN_ATTR_ENGINECFG_SHARED_MEMORY_USED: return CUDNN_TYPE_INT32;
    case CUDNN_ATTR_ENGINEHEUR_MODE: return CUDNN_TYPE_HEUR_MODE;
    case CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE: return CUDNN_TYPE_BEHAVIOR_NOTE;
    case CUDNN_ATTR_ENGINE_NUMERICAL_NOTE: return CUDNN_TYPE_NUMERICAL_NOTE;
    case CUDNN_ATTR_OPERATIONGRAPH_HANDLE: return CUDNN_TYPE_HANDLE;
    case CUDNN_ATTR_POINTWISE_MODE: return CUDNN_TYPE_POINTWISE_MODE;
    case CUDNN_ATTR_REDUCTION_OPERATOR: return CUDNN_TYPE_REDUCTION_OPERATOR_TYPE;
    default: fault(fmt::format("cuDNN's attribute {} is not emulated", int{name}));
  }
}

void require_type(Name name, Type type) {
  require(type == type_of(name), "cuDNN's attribute {} has type {}, not {}", int{name},
          int{type_of(name)}, int{type});
}

std::int64_t bytes_of(Type type) {
  if (type == CUDNN_TYPE_BOOLEAN) return sizeof(bool);
  const bool wide =
      type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_VOID_PTR || type == CUDNN_TYPE_HANDLE;
  return wide ? 8 : 4;
}

// Missing dimensions are the leading ones.
Index padded(const std::vector<std::int64_t>& values) {
  require(values.size() <= 4, "a tensor of {} dimensions is not emulated", values.size());
  Index index{1, 1, 1, 1};
  std::ranges::copy_backward(values, index.end());
  return index;
}

GraphTensor tensor_of(const Descriptor& descriptor) {
  using Home = GraphTensor::Home;
  const auto is = [&](Name flag) { return descriptor.has(flag) && descriptor.value<char>(flag); };
  const GraphTensor tensor{
      .home = is(CUDNN_ATTR_TENSOR_IS_VIRTUAL)    ? Home::is_virtual
              : is(CUDNN_ATTR_TENSOR_IS_BY_VALUE) ? Home::by_value
                                                  : Home::device,
      .type = descriptor.value<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE),
      .dims = padded(descriptor.values<std::int64_t>(CUDNN_ATTR_TENSOR_DIMENSIONS)),
      .strides = padded(descriptor.values<std::int64_t>(CUDNN_ATTR_TENSOR_STRIDES)),
      .alignment = descriptor.value<std::int64_t>(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT)};
  require(tensor.home == Home::is_virtual || tensor.type == CUDNN_DATA_FLOAT ||
              (tensor.home == Home::device && tensor.type == CUDNN_DATA_BFLOAT16),
          "a tensor of cuDNN's type {} is not emulated", int{tensor.type});
  return tensor;
}

class GraphReader {
 public:
  void add(const Descriptor& op) {
    switch (op.kind()) {
      case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR:
        add(op, {CUDNN_ATTR_OPERATION_MATMUL_ADESC, CUDNN_ATTR_OPERATION_MATMUL_BDESC},
            CUDNN_ATTR_OPERATION_MATMUL_CDESC);
        break;
      case CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR:
        add(op, {CUDNN_ATTR_OPERATION_RESHAPE_XDESC}, CUDNN_ATTR_OPERATION_RESHAPE_YDESC);
        break;
      case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR:
        add(op, {CUDNN_ATTR_OPERATION_REDUCTION_XDESC}, CUDNN_ATTR_OPERATION_REDUCTION_YDESC).mode =
            op.child(CUDNN_ATTR_OPERATION_REDUCTION_DESC).value<int>(CUDNN_ATTR_REDUCTION_OPERATOR);
        break;
      default: add_pointwise(op);
    }
  }

  OperationGraph finish() && { return std::move(graph_); }

 private:
  void add_pointwise(const Descriptor& op) {
    const Descriptor& function = op.child(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
    Operation& operation =
        add(op,
            {CUDNN_ATTR_OPERATION_POINTWISE_XDESC, CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
             CUDNN_ATTR_OPERATION_POINTWISE_TDESC},
            CUDNN_ATTR_OPERATION_POINTWISE_YDESC);
    operation.mode = function.value<int>(CUDNN_ATTR_POINTWISE_MODE);
    if (operation.mode == CUDNN_POINTWISE_GEN_INDEX) {
      operation.axis = function.value<std::int64_t>(CUDNN_ATTR_POINTWISE_AXIS);
    }
  }

  Operation& add(const Descriptor& op, std::initializer_list<Name> inputs, Name output) {
    Operation operation{.kind = op.kind()};
    for (const Name input : inputs) {
      if (op.has(input)) operation.inputs.push_back(add_tensor(op.child(input)));
    }
    operation.output = add_tensor(op.child(output));
    graph_.tensors.at(operation.output).written = true;
    return graph_.operations.emplace_back(std::move(operation));
  }

  Uid add_tensor(const Descriptor& tensor) {
    const auto uid = tensor.value<Uid>(CUDNN_ATTR_TENSOR_UNIQUE_ID);
    graph_.tensors.try_emplace(uid, tensor_of(tensor));
    return uid;
  }

  OperationGraph graph_;
};

}  // namespace

Descriptor& Descriptor::behind(cudnnBackendDescriptor_t handle) {
  require(handle != nullptr, "cuDNN is given a null descriptor");
  return *static_cast<Descriptor*>(handle);
}

const Descriptor& Descriptor::finished(cudnnBackendDescriptor_t handle) {
  require(behind(handle).finalized_, "a cuDNN descriptor is used before it is finalized");
  return behind(handle);
}

void Descriptor::set(Name name, Type type, std::int64_t count, const void* elements) {
  require(!finalized_, "cuDNN's attribute {} is set on a finalized descriptor", int{name});
  require_type(name, type);
  Attribute& attribute = attributes_[name] = {};
  if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
    for (std::int64_t i = 0; i < count; ++i) {
      attribute.children.push_back(finished(static_cast<void* const*>(elements)[i]));
    }
  } else {
    const auto* bytes = static_cast<const std::byte*>(elements);
    attribute.bytes.assign(bytes, bytes + count * bytes_of(type));
  }
}

std::int64_t Descriptor::get(Name name, Type type, std::int64_t room, void* elements) const {
  require_type(name, type);
  const auto& [bytes, children] = attribute(name);
  const std::int64_t count = std::ssize(children) + std::ssize(bytes) / bytes_of(type);
  if (elements == nullptr) return count;
  const std::int64_t given = std::min(count, room);
  if (children.empty()) {
    std::copy_n(bytes.begin(), given * bytes_of(type), static_cast<std::byte*>(elements));
  } else {
    for (std::int64_t i = 0; i < given; ++i) behind(static_cast<void**>(elements)[i]) = children[i];
  }
  return given;
}

const Descriptor::Attribute& Descriptor::attribute(Name name) const {
  require(has(name), "cuDNN's attribute {} has not been set", int{name});
  return attributes_.at(name);
}

OperationGraph graph_of(const Descriptor& descriptor) {
  GraphReader reader;
  for (const Descriptor& op : descriptor.children(CUDNN_ATTR_OPERATIONGRAPH_OPS)) reader.add(op);
  return std::move(reader).finish();
}

}  // namespace stagecraft::emulator
