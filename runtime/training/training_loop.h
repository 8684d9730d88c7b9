#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "runtime/checkpoint/run_folder.h"
#include "runtime/faults/watchdog.h"
#include "runtime/training/checkpointer.h"
#include "runtime/training/run_report.h"

namespace stagecraft {

// Is told how a run goes. Only rank 0's observer is called.
class TrainingObserver {
 public:
  virtual ~TrainingObserver() = default;

  // `label` is "note" or "WARNING".
  virtual void on_notice(const char* /*label*/, const std::string& /*text*/) {}
  // A checkpoint that is complete has all of the run's steps, and the run then ends at once.
  virtual void on_resume(const std::string& /*checkpoint*/, bool /*is_complete*/) {}
  // Just before the first step of a run that saves.
  virtual void on_saving(const std::string& /*folder*/) {}
  virtual void on_step(const StepRecord& /*record*/, const RunSummary& /*so_far*/) {}
  // `speedup` is the old table's simulated step time over the new one's.
  virtual void on_switch(double /*speedup*/) {}
  // The run has saved, and takes no further step.
  virtual void on_stop(const Stop& /*stop*/) {}

  // The last two may throw. The run is then saved, and all ranks fail with that message.
  // While each step is in flight, and once more at the end.
  virtual void check() {}
  virtual void on_finish(const RunSummary& /*summary*/) {}
};

// How a run is watched, saved and recorded. None of this changes its result.
struct LoopOptions {
  std::unique_ptr<Watchdog> watchdog;  // required; the loop closes it after the last step
  std::unique_ptr<RunFolder> folder;   // to resume from and to save in
  // Without a folder, the run makes a new one in here. Without this too, it saves nothing.
  std::filesystem::path runs_folder;
  SavePolicy saving;
  // Returns, on rank 0, the flags that the checkpoints in the given folder are to store.
  std::function<StoredFlags(const std::string& folder)> stored_flags;
  std::string metrics_path;  // gets a line of JSON for each step
  int traced_steps = 5;      // the summary has the spans of so many of the last steps
  Timed timed = Timed::compute_stream;
};

// A run has failed, but its latest step is saved in `folder`, and a resume goes on from there.
struct ResumableFailure : AgreedFailure {
  ResumableFailure(const AgreedFailure& failure, std::string saved_in)
      : AgreedFailure(failure), folder(std::move(saved_in)) {}

  std::string folder;
};

// Resumes the run if its folder has a checkpoint, and trains until the last step or a request to
// stop. All ranks call this together, and only rank 0's summary has the times. Throws
// AgreedFailure, whose message says which checkpoint is left.
RunSummary run_training(ProcessGroup& group, PreparedRun& run, LoopOptions options,
                        TrainingObserver& observer);

}  // namespace stagecraft
