#pragma once

#include <future>

#include "runtime/checkpoint/run_folder.h"
#include "runtime/checkpoint/snapshot.h"

namespace stagecraft {

// Saves in the background: every rank writes its file, and then rank 0 commits them. All ranks make
// the same calls. A failure throws AgreedFailure, and leaves the earlier checkpoints as they were.
class Saver {
 public:
  Saver(ProcessGroup& group, const RunFolder& folder, const PreparedRun& run,
        StoredFlags flags = {});

  // Between steps. Blocks for a copy to host memory, and for the last save if that is still going.
  void save(const ParameterStore& store, const Progress& progress, const Retention& retention,
            const RunHistory& history = {});
  // Moves a save along, without waiting for the disk.
  void poll();
  // Blocks until the last save is visible.
  void finish();

 private:
  enum class State : std::uint8_t { idle, writing, committing };

  void advance();
  void agree(const std::function<void()>& work);

  ProcessGroup& group_;
  const RunFolder& folder_;
  const PreparedRun& run_;
  Snapshot snapshot_;

  State state_ = State::idle;
  std::filesystem::path draft_;
  Manifest manifest_;
  Retention retention_;
  std::future<void> background_;  // last, so that it is waited for before what it uses goes
};

}  // namespace stagecraft
