#pragma once

#include <cstdint>

#include "kernels/cuda/context.h"
#include "kernels/ops.h"

// The launchers of the attention kernels. They take ops that have been checked.
namespace stagecraft::cuda {

// The plain kernels hold one head's vector in the registers of one warp, which limits its size.
inline constexpr std::int64_t kMaxHeadSize = 1024;

constexpr bool has_flash_kernels(DType dtype, std::int64_t head_size) {
  return dtype == DType::bf16 && (head_size == 64 || head_size == 96 || head_size == 128);
}

void enqueue_flash(Context& context, const AttentionForward& op);
void enqueue_flash(Context& context, const AttentionBackward& op);

// The warpgroup kernels run only on compute capability 9.0.
constexpr bool has_warpgroup_kernels(DType dtype, std::int64_t head_size) {
  return dtype == DType::bf16 && head_size == 64;
}

void enqueue_warpgroup(Context& context, const AttentionBackward& op);

void enqueue_plain(Context& context, const AttentionForward& op);
void enqueue_plain(Context& context, const AttentionBackward& op);

}  // namespace stagecraft::cuda
