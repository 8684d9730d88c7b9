#pragma once

#include <vector>

#include "launch/flags/flags.h"
#include "runtime/output/output_rules.h"

// The files that a command's flags name. These functions read the flags' variables when they are
// called, so they also see values that were filled in after parsing.
namespace stagecraft {

// Returns the --config file, and every value of a flag that takes free text and is not an output.
// An input is therefore protected from being overwritten without any mark on its flag.
std::vector<Input> inputs_of(const Flags& flags);

// Applies the rules for outputs. `main` calls this on rank 0 before any command runs.
void check_outputs(const Flags& flags);

}  // namespace stagecraft
