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

// Finds the addresses at which a slice starts in the tensors of its op.
class SliceAddresses {
 public:
  explicit SliceAddresses(const AttentionSlice& slice) : slice_(slice) {}

  template <typename Op>
  SlicePointers in(const Op& op) const {
    const AttentionShape& shape = slice_.shape;
    const std::int64_t head = slice_.first_sample * op.heads + slice_.first_key_head * shape.group;
    return {.q = queries(op.qkv),
            .k = keys(op.qkv),
            .v = values(op.qkv),
            .out = queries(op.out),
            .log_sum_exp = op.log_sum_exp.row_range(head, 0).data};
  }

  SlicePointers with_gradients_in(const AttentionBackward& op) const {
    SlicePointers pointers = in(op);
    pointers.d_out = queries(op.d_out);
    pointers.d_q = queries(op.d_qkv);
    pointers.d_k = keys(op.d_qkv);
    pointers.d_v = values(op.d_qkv);
    return pointers;
  }

 private:
  void* queries(const Tensor& tensor) const {
    return at(tensor, key_offset() * slice_.shape.group);
  }
  void* keys(const Tensor& qkv) const { return at(qkv, slice_.shape.out_width + key_offset()); }
  void* values(const Tensor& qkv) const {
    return at(qkv, (slice_.shape.out_width + slice_.shape.qkv_width) / 2 + key_offset());
  }

  std::int64_t key_offset() const { return slice_.first_key_head * slice_.shape.head_size; }
  void* at(const Tensor& tensor, std::int64_t column) const {
    return tensor.row_range(slice_.first_sample * slice_.shape.seq, 1)
        .element_range(column, 0)
        .data;
  }

  AttentionSlice slice_;
};

class Library final : public CudnnAttention {
 public:
  Library(Context& context, const OpsOptions& options)
      : context_(context),
        backward_(options.nondeterministic ? AttentionPass::backward
                                           : AttentionPass::deterministic_backward),
        handle_(handle_on(context.stream())),
        plans_({.sm_version = sm_version(), .handle = handle_.get()}, options.score_bytes) {}

  Refusal try_enqueue(const AttentionForward& op) override {
    return run({AttentionShape::of(op), AttentionPass::forward},
               [&](const SliceAddresses& slice) { return slice.in(op); });
  }

  Refusal try_enqueue(const AttentionBackward& op, Slicing slicing) override {
    return run({AttentionShape::of(op), backward_, slicing},
               [&](const SliceAddresses& slice) { return slice.with_gradients_in(op); });
  }

 private:
  template <typename PointersOf>
  Refusal run(const CudnnRequest& request, const PointersOf& pointers_of) {
    if (!plans_.knows(request)) context_.expect_unfrozen("a plan for a new shape of attention");
    const CudnnCalls& calls = plans_.calls_for(request);
    if (!calls.refusal.empty()) return calls.refusal;
    auto* workspace = context_.workspace<std::byte>(calls.workspace_bytes);
    for (const auto& [slice, graph] : calls.slices) {
      graph->enqueue(pointers_of(SliceAddresses(slice)), workspace);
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
