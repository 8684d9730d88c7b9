#pragma once

#include <optional>
#include <string>

#include "runtime/planning/layout.h"
#include "runtime/training/batch_size.h"

// What a run tells the user of its batch, if there is anything to tell.
namespace stagecraft {

// Why the batch is not the one that the model and the flags alone would give, or that it changes in
// a resume.
std::optional<std::string> batch_notice(BatchRequest request);

// That the pipeline is idle for more than kMostIdle of a step, and the remedy.
std::optional<std::string> idle_notice(const Layout& layout, bool split_was_given);

}  // namespace stagecraft
