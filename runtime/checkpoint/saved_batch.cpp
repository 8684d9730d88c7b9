#include "runtime/checkpoint/saved_batch.h"

#include <vector>

#include "comm/gather.h"
#include "runtime/checkpoint/checkpoint.h"
#include "runtime/checkpoint/step_folders.h"

namespace stagecraft {
namespace {

// Returns 0 if there is no checkpoint.
std::int64_t read_batch(const std::filesystem::path& run) {
  std::error_code ignored;
  if (!is_directory(run, ignored)) return 0;
  std::vector<Progress> newest;
  for (const std::int64_t step : saved_steps(run)) {
    try {
      newest.push_back(Checkpoint(step_folder(run, step)).manifest().progress);
    } catch (const DamagedCheckpoint&) {
      continue;  // the resume reports it
    }
    if (newest.size() == 2) break;
  }
  newest.resize(2);  // the run's start stands in for a checkpoint that is absent
  const std::int64_t steps = newest[0].step - newest[1].step;
  return steps > 0 ? (newest[0].samples - newest[1].samples + steps / 2) / steps : 0;
}

}  // namespace

std::optional<std::int64_t> saved_batch(ProcessGroup& group, const std::filesystem::path& run) {
  std::int64_t samples = 0;
  group.agree([&] {
    if (group.rank() == 0) samples = read_batch(run);
  });
  samples = gather(group, samples)[0];
  return samples > 0 ? std::optional(samples) : std::nullopt;
}

}  // namespace stagecraft
