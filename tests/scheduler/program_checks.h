#pragma once

#include <gtest/gtest.h>

#include "scheduler/lowering/plan.h"

// Checks lowered programs with no device, by rules that share no code with the passes.
namespace stagecraft {

// Runs every rank as one queue, in which whatever ranks do together needs all of them at once. Each
// message must meet one of the same size.
testing::AssertionResult completes_in_single_file(const Plan& plan);

// Follows each rank's memory and tiers by name: every read must find the right tensor, and every
// access must be ordered, by streams and waits, after the last one to its memory. Each of a
// layer's segments must run once for each microbatch, recomputation aside.
void check_memory(const Plan& plan, const Workload& workload);

}  // namespace stagecraft
