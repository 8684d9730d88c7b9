#pragma once

#include <optional>
#include <string>

#include "launch/commands/train/options.h"
#include "runtime/checkpoint/saved_run.h"

// Writes the flags that are marked `stored()` into a run's description, and reads them back.
namespace stagecraft {

// Gives the flags that were left out the saved run's values, and returns its model. Throws
// std::invalid_argument.
ModelChoice inherit(TrainOptions& options, const SavedRun& saved, int ranks);

// What the run's checkpoints in `folder` store. Defaults that follow the model, the data or the
// device are stored as they came out.
StoredFlags describe_run(const TrainOptions& options, const ModelChoice& choice,
                         const PreparedRun& job, const std::string& folder,
                         const std::optional<SavedRun>& saved);

// Lists the flags that differ from the saved run's, and what they do to the learning rate.
std::string describe_changes(const TrainOptions& options, const ModelChoice& choice,
                             const PreparedRun& job, const SavedRun& saved);

}  // namespace stagecraft
