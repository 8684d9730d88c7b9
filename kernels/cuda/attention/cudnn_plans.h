#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "kernels/cuda/attention/cudnn_graph.h"
#include "kernels/cuda/attention/slices.h"

namespace stagecraft::cuda {

// One pass of one op.
struct CudnnRequest {
  AttentionShape whole;
  AttentionPass pass;
  Slicing slicing = Slicing::whole;

  // NOLINTNEXTLINE(modernize-use-nullptr): it mistakes the implied comparisons with 0
  std::strong_ordering operator<=>(const CudnnRequest&) const = default;
};

// The cuDNN calls that serve a request, which run one after another in one workspace, or the reason
// why there are none.
struct CudnnCalls {
  std::vector<std::pair<AttentionSlice, CudnnGraph*>> slices;
  std::int64_t workspace_bytes = 0;
  std::string refusal;
};

// Plans each request, and each shape of slice, once. It needs no GPU if the card is described.
class CudnnPlans {
 public:
  // `score_bytes` is that of OpsOptions.
  CudnnPlans(CudnnCard card, std::int64_t score_bytes)
      : card_(std::move(card)), score_bytes_(score_bytes) {}

  bool knows(const CudnnRequest& request) const { return calls_.contains(request); }
  const CudnnCalls& calls_for(const CudnnRequest& request);

 private:
  CudnnCalls plan(const CudnnRequest& request);

  CudnnCard card_;
  std::int64_t score_bytes_;
  std::map<std::pair<AttentionShape, AttentionPass>, CudnnGraph> graphs_;
  std::map<CudnnRequest, CudnnCalls> calls_;
};

}  // namespace stagecraft::cuda
