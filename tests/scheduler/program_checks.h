#pragma once

#include <gtest/gtest.h>

#include "scheduler/lowering/plan.h"

// Checks lowered programs with no device, by rules that share no code with the passes.
namespace stagecraft {

inline constexpr std::int64_t kResidual = 1024;

// Each layer has a tensor of each lifetime and a bucket of its own; the first and last share one
// more. The first `remade` of the two tensors that F writes are recomputed.
Workload workload_with(int layers, std::uint64_t seed, int remade = 0);

// Runs every rank as one queue, in which whatever ranks do together needs all of them at once.
testing::AssertionResult completes_in_single_file(const Plan& plan);

// Follows each rank's memory and tiers by name: every read must find the right tensor, and every
// access must be ordered, by streams and waits, after the last one to its memory.
void check_memory(const Plan& plan, const Workload& workload);

}  // namespace stagecraft
