#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "comm/process_group.h"
#include "runtime/checkpoint/manifest.h"
#include "runtime/description/run_description.h"

// What a resume takes from the run that it continues.
namespace stagecraft {

struct SavedRun {
  std::filesystem::path folder;
  std::filesystem::path checkpoint;  // the newest whose manifest and small files are whole
  Manifest manifest;                 // its paths name the files where they are now
  SavedBatch batch;

  // Version 0.1.0 stored no flags. Those that its other fields give are filled in.
  bool has_all_flags() const { return manifest.run.ranks > 0; }
  // A stored flag's first word, or nothing.
  std::string word(const std::string& flag) const;
};

// Empty if the folder has no checkpoint. Changes nothing in it. All ranks call this together; it
// throws AgreedFailure, also for a folder that holds a model and no run.
std::optional<SavedRun> find_saved_run(ProcessGroup& group, const std::filesystem::path& folder);

// The saved values of the flags that are not given, where they suit the given ones and the rank
// count. The batch's flags are left out, since `choose_batch` derives them from SavedRun::batch.
FlagWords inherited_flags(const SavedRun& run, const FlagWords& given, int ranks);

// Throws std::invalid_argument unless `model`, a folder, holds the weights that the run started
// from, or is where they were, or is the run's newest checkpoint.
void require_same_start(const SavedRun& run, const std::string& model);

// The path as a checkpoint stores it.
std::string absolute_path(const std::string& path);
// Returns the absolute path, and notes in `run` the relative one from the run's folder. A resume
// then finds a file that has moved together with that folder.
std::string store_path(const std::string& path, const std::filesystem::path& folder,
                       StoredFlags& run);

}  // namespace stagecraft
