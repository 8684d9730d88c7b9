#pragma once

#include "scheduler/simulation/machine.h"
#include "scheduler/timing/spans.h"

namespace stagecraft {

// Times one training step of every rank by the executor's rules, on all streams and from time 0:
// - A stream runs its instructions in order, each once its waits are over.
// - Under ordered launches, one that communicates also waits until the rank's last such has begun.
// - A message leaves when both its ends have reached it, and holds both streams until it arrives.
// - A sum on another stream delays the op that is running by as much. A copy to or
//   from a tier delays it by what its channel says.
// Layers take the workload's times.
StepSpans simulate(const Plan& plan, const Workload& workload, const OptimizerCosts& optimizer,
                   const Network& network);

// The elements over which an instruction of this rank spends each of the optimizer's costs: those
// that it clears, reduces or updates. Zero for an instruction that does none of these.
double optimizer_elements(const Plan& plan, const Workload& workload, int rank,
                          const Instruction& instruction);

}  // namespace stagecraft
