#pragma once

#include <cudnn.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "kernels/cuda/attention/slices.h"

namespace stagecraft::cuda {

enum class AttentionPass : std::uint8_t { forward, deterministic_backward, backward };

// The GPU that plans are made for. Without a handle, cuDNN plans from the description, and the
// plans cannot run.
struct CudnnCard {
  int sm_version;  // such as 90
  cudnnHandle_t handle = nullptr;
  std::string description;  // cuDNN's device properties, in JSON
};

// The first element of each tensor of one slice. The forward pass has no gradients.
struct SlicePointers {
  void* q;
  void* k;
  void* v;
  void* out;
  void* log_sum_exp;
  void* d_out = nullptr;
  void* d_q = nullptr;
  void* d_k = nullptr;
  void* d_v = nullptr;
};

// One pass of one shape, as a graph of cuDNN's frontend with a plan for it. The plan is the
// heuristic's first choice and is never timed, so it depends only on the shape and the card.
class CudnnGraph {
 public:
  CudnnGraph(const CudnnCard& card, const AttentionShape& shape, AttentionPass pass);
  ~CudnnGraph();

  // cuDNN's reason, if it has no plan.
  const std::optional<std::string>& refusal() const { return refusal_; }
  std::int64_t workspace_bytes() const { return workspace_bytes_; }

  void enqueue(const SlicePointers& pointers, void* workspace);

 private:
  struct Frontend;

  cudnnHandle_t handle_;
  std::unique_ptr<Frontend> frontend_;
  std::optional<std::string> refusal_;
  std::int64_t workspace_bytes_ = 0;
};

}  // namespace stagecraft::cuda
