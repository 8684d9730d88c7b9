#pragma once

#include "launch/commands/bench/results.h"
#include "runtime/execution/kernel_context.h"

namespace stagecraft::throughput {

// All ranks call this together.
Environment survey_environment(ProcessGroup& group, const Compute& compute);

// Adds the fast paths that an kernels has taken, and its warnings of those that failed.
void note_fast_paths(Environment& environment, const KernelContext& kernels);

}  // namespace stagecraft::throughput
