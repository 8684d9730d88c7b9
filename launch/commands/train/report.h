#pragma once

#include <string>
#include <vector>

#include "launch/flags/model_flags.h"
#include "runtime/training/trainer.h"

// What `stagecraft train` prints for people.
namespace stagecraft {

// The device, model, data and layout, then the further lines, and each rank's memory.
std::string describe_job(const PreparedRun& job, const ModelChoice& choice,
                         const std::vector<std::vector<std::string>>& further);

// `typical_seconds` is a recent step's time, from which the time left follows.
std::string describe_step(const StepRecord& record, std::int64_t steps, std::int64_t tokens,
                          double typical_seconds);

}  // namespace stagecraft
