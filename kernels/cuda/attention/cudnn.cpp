#include "kernels/cuda/attention/cudnn.h"

#include <fmt/core.h>

#include <cstddef>
#include <stdexcept>

#include "kernels/cuda/attention/cudnn_plans.h"
#include "kernels/cuda/device.h"

namespace stagecraft::cuda {
namespace {

using Handle = std::unique_ptr<cudnnContext, cudnnStatus_t (*)(cudnnHandle_t)>;

void check_cudnn(cudnnStatus_t status, const char* what) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  throw std::runtime_error(fmt::format("{} failed: {}", what, cudnnGetErrorString(status)));
}

Handle handle_on(cudaStream_t stream) {
  prepare_cudnn_library();
  cudnnHandle_t created = nullptr;
  check_cudnn(cudnnCreate(&created), "cudnnCreate");
  Handle handle(created, cudnnDestroy);
  check_cudnn(cudnnSetStream(created, stream), "cudnnSetStream");
  return handle;
}

int sm_version() {
  return 10 * attribute_of_card(cudaDevAttrComputeCapabilityMajor) +
         attribute_of_card(cudaDevAttrComputeCapabilityMinor);
}

// The addresses at which a slice starts in the tensors of its op.
template <typename Op>
SlicePointers pointers_of(const AttentionSlice& slice, const Op& op) {
  const AttentionShape& shape = slice.shape;
  const auto at = [&](const Tensor& tensor, std::int64_t column) {
    return tensor.row_range(slice.first_sample * shape.seq, 1).element_range(column, 0).data;
  };
  const std::int64_t key_offset = slice.first_key_head * shape.head_size;
  const std::int64_t queries = key_offset * shape.group;
  const std::int64_t keys = shape.out_width + key_offset;
  const std::int64_t values = (shape.out_width + shape.qkv_width) / 2 + key_offset;
  const std::int64_t head = slice.first_sample * op.heads + slice.first_key_head * shape.group;
  SlicePointers pointers{.q = at(op.qkv, queries),
                         .k = at(op.qkv, keys),
                         .v = at(op.qkv, values),
                         .out = at(op.out, queries),
                         .log_sum_exp = op.log_sum_exp.row_range(head, 0).data};
  if constexpr (requires { op.d_qkv; }) {
    pointers.d_out = at(op.d_out, queries);
    pointers.d_q = at(op.d_qkv, queries);
    pointers.d_k = at(op.d_qkv, keys);
    pointers.d_v = at(op.d_qkv, values);
  }
  return pointers;
}

class Library final : public CudnnAttention {
 public:
  Library(Context& context, const OpsOptions& options)
      : context_(context),
        backward_(options.nondeterministic ? AttentionPass::backward
                                           : AttentionPass::deterministic_backward),
        handle_(handle_on(context.stream())),
        plans_({.sm_version = sm_version(), .handle = handle_.get()}, options.score_bytes) {}

  Refusal try_enqueue(const AttentionForward& op) override {
    return run(op, AttentionPass::forward, Slicing::whole);
  }

  Refusal try_enqueue(const AttentionBackward& op, Slicing slicing) override {
    return run(op, backward_, slicing);
  }

 private:
  template <typename Op>
  Refusal run(const Op& op, AttentionPass pass, Slicing slicing) {
    const CudnnRequest request{AttentionShape::of(op), pass, slicing};
    if (!plans_.knows(request)) context_.expect_unfrozen("a plan for a new shape of attention");
    const CudnnCalls& calls = plans_.calls_for(request);
    if (!calls.refusal.empty()) return calls.refusal;
    auto* workspace = context_.workspace<std::byte>(calls.workspace_bytes);
    for (const auto& [slice, graph] : calls.slices) {
      graph->enqueue(pointers_of(slice, op), workspace);
    }
    return {};
  }

  Context& context_;
  AttentionPass backward_;
  Handle handle_;
  CudnnPlans plans_;
};

}  // namespace

std::unique_ptr<CudnnAttention> open_cudnn(Context& context, const OpsOptions& options) {
  return std::make_unique<Library>(context, options);
}

}  // namespace stagecraft::cuda
