#include "kernels/cuda/attention/cudnn.h"

#include <dlfcn.h>
#include <fmt/core.h>

#include <algorithm>
#include <cstddef>
#include <map>
#include <stdexcept>
#include <tuple>
#include <utility>
#include <vector>

#include "kernels/cuda/attention/cudnn_graph.h"

namespace stagecraft::cuda {
namespace {

void check(cudnnStatus_t status, const char* what) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  throw std::runtime_error(fmt::format("{} failed: {}", what, cudnnGetErrorString(status)));
}

// Beside the scores, a backward pass keeps the queries' gradient in fp32, and the keys' and the
// values' for each query head. That is four times the output; the fifth covers the statistics.
std::int64_t workspace_limit(const AttentionShape& whole, const OpsOptions& options) {
  return options.score_bytes +
         5 * whole.samples * whole.seq * whole.out_width * size_of(DType::bf16);
}

// Finds a slice in the tensors of its op.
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

// The calls that make one pass of one op.
struct Calls {
  std::vector<std::pair<SliceAddresses, CudnnGraph*>> slices;
  std::int64_t workspace_bytes = 0;
  std::string refusal;
};

class Library final : public CudnnAttention {
 public:
  Library(Context& context, const OpsOptions& options) : context_(context), options_(options) {
    // cuDNN compiles its kernels with NVRTC, which opens this library by name and has no search
    // path of its own. The program's path finds it beside cuBLASLt, and it stays loaded.
    const std::string builtins = fmt::format("libnvrtc-builtins.so.{}.{}", CUDART_VERSION / 1000,
                                             CUDART_VERSION % 1000 / 10);
    dlopen(builtins.c_str(), RTLD_LAZY);
    cudnnHandle_t handle = nullptr;
    check(cudnnCreate(&handle), "cudnnCreate");
    handle_.reset(handle);
    check(cudnnSetStream(handle, context.stream()), "cudnnSetStream");
  }

  Refusal try_enqueue(const AttentionForward& op) override {
    return run(calls_for(AttentionShape::of(op), AttentionPass::forward, Slicing::whole),
               [&](const SliceAddresses& slice) { return slice.in(op); });
  }

  Refusal try_enqueue(const AttentionBackward& op, Slicing slicing) override {
    const AttentionPass pass =
        options_.nondeterministic ? AttentionPass::backward : AttentionPass::deterministic_backward;
    return run(calls_for(AttentionShape::of(op), pass, slicing),
               [&](const SliceAddresses& slice) { return slice.with_gradients_in(op); });
  }

 private:
  template <typename PointersOf>
  Refusal run(const Calls& calls, const PointersOf& pointers_of) {
    if (!calls.refusal.empty()) return calls.refusal;
    auto* workspace = context_.workspace<std::byte>(calls.workspace_bytes);
    for (const auto& [slice, graph] : calls.slices) graph->enqueue(pointers_of(slice), workspace);
    return {};
  }

  const Calls& calls_for(const AttentionShape& whole, AttentionPass pass, Slicing slicing) {
    const std::tuple key{whole, pass, slicing};
    if (const auto found = calls_.find(key); found != calls_.end()) return found->second;
    context_.expect_unfrozen("a plan for a new shape of attention");
    Calls calls = plan(whole, pass, slicing);
    if (!calls.refusal.empty()) {
      calls.refusal = fmt::format("in the {} pass of {} x {} tokens, {}",
                                  pass == AttentionPass::forward ? "forward" : "backward",
                                  whole.samples, whole.seq, calls.refusal);
    }
    return calls_.emplace(key, std::move(calls)).first->second;
  }

  Calls plan(const AttentionShape& whole, AttentionPass pass, Slicing slicing) {
    const std::vector<AttentionSlice> slices = slicing == Slicing::sliced
                                                   ? slices_of(whole, options_.score_bytes)
                                                   : std::vector{AttentionSlice{whole}};
    if (slices.empty()) {
      return {.refusal = fmt::format("the scores of one key head take more than {} MiB",
                                     options_.score_bytes >> 20)};
    }
    Calls calls;
    for (const AttentionSlice& slice : slices) {
      CudnnGraph& graph =
          graphs_.try_emplace({slice.shape, pass}, handle_.get(), slice.shape, pass).first->second;
      if (!graph.refusal().empty()) return {.refusal = graph.refusal()};
      calls.slices.emplace_back(slice, &graph);
      calls.workspace_bytes = std::max(calls.workspace_bytes, graph.workspace_bytes());
    }
    const std::int64_t limit = workspace_limit(whole, options_);
    if (calls.workspace_bytes <= limit) return calls;
    return {.refusal = fmt::format("cuDNN wants a workspace of {} MiB, and the limit is {} MiB",
                                   calls.workspace_bytes >> 20, limit >> 20)};
  }

  Context& context_;
  OpsOptions options_;
  std::unique_ptr<cudnnContext, cudnnStatus_t (*)(cudnnHandle_t)> handle_{nullptr, cudnnDestroy};
  std::map<std::pair<AttentionShape, AttentionPass>, CudnnGraph> graphs_;
  std::map<std::tuple<AttentionShape, AttentionPass, Slicing>, Calls> calls_;
};

}  // namespace

bool has_cudnn() { return true; }

std::unique_ptr<CudnnAttention> open_cudnn(Context& context, const OpsOptions& options) {
  return std::make_unique<Library>(context, options);
}

}  // namespace stagecraft::cuda
