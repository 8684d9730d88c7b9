#pragma once

#include <optional>
#include <vector>

#include "runtime/training/prepared_run.h"
#include "scheduler/timing/summary.h"

namespace stagecraft::compare {

struct Measurement {
  StepSummary summary;  // the steps' median; only rank 0 has it
  // By rank of the first replica: how much of the arena a step was seen to write.
  std::vector<std::int64_t> activations;
  // Of rehearsals between the steps, which met the machine in the same state as they did.
  std::optional<Timings> timings;
};

enum class Rehearse : std::uint8_t { no, between_steps };

// Trains for an untimed step and then that many. All ranks call this together.
Measurement measure(ProcessGroup& group, const PreparedRun& job, int steps, Rehearse rehearse);

}  // namespace stagecraft::compare
