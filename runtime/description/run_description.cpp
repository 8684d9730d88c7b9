#include "runtime/description/run_description.h"

#include "runtime/require.h"
#include "scheduler/schedules.h"

namespace stagecraft {

Mesh MeshDescription::over(int ranks) const {
  require(
      ranks % replicas == 0,
      "{} replicas do not divide {} ranks, and each needs a pipeline of the same length; start a "
      "multiple of {} ranks, or change --replicas",
      replicas, ranks, replicas);
  return {.data = replicas, .pipeline = ranks / replicas};
}

std::optional<int> RunDescription::given_microbatches() const {
  if (batch.microbatches) return batch.microbatches;
  if (schedule.table) return schedule.table->microbatches;
  if (names_table_file(schedule.name)) return read_table(schedule.name).microbatches;
  return std::nullopt;
}

}  // namespace stagecraft
