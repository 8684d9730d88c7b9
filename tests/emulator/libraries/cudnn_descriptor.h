#pragma once

#include <cudnn.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <map>
#include <memory>
#include <vector>

#include "tests/emulator/libraries/operation_graph.h"

namespace stagecraft::emulator {

// What lies behind a cudnnBackendDescriptor_t. It keeps its own copies of the descriptors that are
// its attributes.
class Descriptor {
 public:
  using Name = cudnnBackendAttributeName_t;
  using Type = cudnnBackendAttributeType_t;

  explicit Descriptor(cudnnBackendDescriptorType_t kind) : kind_(kind) {}
  static Descriptor& behind(cudnnBackendDescriptor_t handle);
  // As `behind`, and it is a fault if the descriptor is not finalized.
  static const Descriptor& finished(cudnnBackendDescriptor_t handle);

  cudnnBackendDescriptorType_t kind() const { return kind_; }
  void finalize() { finalized_ = true; }

  // As cudnnBackendSetAttribute and cudnnBackendGetAttribute. The latter gives the count.
  void set(Name name, Type type, std::int64_t count, const void* elements);
  std::int64_t get(Name name, Type type, std::int64_t room, void* elements) const;

  // For the stand-in's own use. It is a fault to read an attribute that was not set.
  bool has(Name name) const { return attributes_.contains(name); }
  template <typename T>
  std::vector<T> values(Name name) const {
    const std::vector<std::byte>& bytes = attribute(name).bytes;
    std::vector<T> values(bytes.size() / sizeof(T));
    std::memcpy(values.data(), bytes.data(), bytes.size());
    return values;
  }
  template <typename T>
  T value(Name name) const {
    return values<T>(name).at(0);
  }
  const std::vector<Descriptor>& children(Name name) const { return attribute(name).children; }
  const Descriptor& child(Name name) const { return children(name).at(0); }

  // Set once an operation graph is finalized, and on its engine.
  std::shared_ptr<const OperationGraph> graph;

 private:
  struct Attribute {
    std::vector<std::byte> bytes;
    std::vector<Descriptor> children;
  };

  const Attribute& attribute(Name name) const;

  cudnnBackendDescriptorType_t kind_;
  bool finalized_ = false;
  std::map<Name, Attribute> attributes_;
};

// Reads a CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR.
OperationGraph graph_of(const Descriptor& descriptor);

}  // namespace stagecraft::emulator
