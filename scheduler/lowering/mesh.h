#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace stagecraft {

enum class Axis : std::uint8_t { data, pipeline, context, tensor };

// The ranks of a job as a grid. The last axis varies fastest, so a tensor group is the most likely
// to share a node. All rank arithmetic is here.
struct Mesh {
  int data = 1;  // replicas
  int pipeline = 1;
  int context = 1;
  int tensor = 1;

  int ranks() const { return data * pipeline * context * tensor; }
  int size(Axis axis) const { return sizes()[static_cast<int>(axis)]; }

  // The rank's coordinate along an axis.
  int index(int rank, Axis axis) const { return rank / stride(axis) % size(axis); }
  // The rank with that coordinate along the axis, and this rank's along the others.
  int peer(int rank, Axis axis, int to) const {
    return rank + (to - index(rank, axis)) * stride(axis);
  }
  // The ranks that differ from this one only along the axis, ascending.
  std::vector<int> group(int rank, Axis axis) const {
    std::vector<int> members(size(axis));
    for (int to = 0; to < size(axis); ++to) members[to] = peer(rank, axis, to);
    return members;
  }

  // The ranks with this coordinate along the axis, ascending.
  std::vector<int> ranks_at(Axis axis, int coordinate) const {
    std::vector<int> found;
    for (int rank = 0; rank < ranks(); ++rank) {
      if (index(rank, axis) == coordinate) found.push_back(rank);
    }
    return found;
  }

  // A pipeline is a group along the pipeline axis. Each works on tokens of its own.
  int pipelines() const { return ranks() / pipeline; }
  int pipeline_of(int rank) const {
    return rank / stride(Axis::data) * stride(Axis::pipeline) + rank % stride(Axis::pipeline);
  }

  bool operator==(const Mesh&) const = default;

 private:
  std::array<int, 4> sizes() const { return {data, pipeline, context, tensor}; }
  int stride(Axis axis) const {
    int stride = 1;
    for (int faster = 3; faster > static_cast<int>(axis); --faster) stride *= sizes()[faster];
    return stride;
  }
};

}  // namespace stagecraft
