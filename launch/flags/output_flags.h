#pragma once

#include <string>
#include <vector>

#include "launch/flags/flags.h"
#include "runtime/output/output_rules.h"

// The files that a command's flags name. These read the flags' variables as they are now, so they
// also see values that were filled in after parsing.
namespace stagecraft {

// Every value of a flag that takes free text and is no output, and the --config file. A flag thus
// needs no mark for its file to be spared.
std::vector<Input> inputs_of(const Flags& flags);

// Throws std::invalid_argument for a name whose ending chooses none of its flag's formats.
std::vector<Output> outputs_of(const Flags& flags);

// Applies the rules for outputs. `main` does so on rank 0 before any command runs.
void check_outputs(const Flags& flags);

// Whether a flag that writes either figures or a picture is to write the picture.
bool names_picture(const std::string& path);

}  // namespace stagecraft
