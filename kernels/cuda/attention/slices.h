#pragma once

#include <compare>
#include <cstdint>
#include <vector>

#include "kernels/ops.h"

// cuDNN's deterministic backward pass stores the gradient of every score, which takes more memory
// than a long sequence can spare. Samples and key heads are independent, so it is called on slices
// of them. The slices depend on the shape alone.
namespace stagecraft::cuda {

// Some samples and heads of an attention op's tensors, whose rows keep their full widths.
struct AttentionShape {
  std::int64_t samples;
  std::int64_t key_heads;
  std::int64_t group;  // query heads for each key head
  std::int64_t seq;
  std::int64_t head_size;
  std::int64_t out_width;
  std::int64_t qkv_width;

  template <typename Op>
  static AttentionShape of(const Op& op) {
    return {op.out.rows / op.seq,   op.heads / op.group, op.group,   op.seq,
            op.out.cols / op.heads, op.out.cols,         op.qkv.cols};
  }

  std::int64_t heads() const { return key_heads * group; }
  // The bytes of scores that the deterministic backward pass stores, on Ampere and Hopper.
  std::int64_t score_bytes() const;

  // NOLINTNEXTLINE(modernize-use-nullptr): it mistakes the implied comparisons with 0
  std::strong_ordering operator<=>(const AttentionShape&) const = default;
};

enum class Slicing : std::uint8_t { whole, sliced };

struct AttentionSlice {
  AttentionShape shape;
  std::int64_t first_sample = 0;
  std::int64_t first_key_head = 0;
};

// The fewest slices whose scores take at most `score_bytes` each: runs of whole samples, or else
// runs of one sample's key heads. There are none if the scores of one key head take more.
std::vector<AttentionSlice> slices_of(const AttentionShape& whole, std::int64_t score_bytes);

}  // namespace stagecraft::cuda
