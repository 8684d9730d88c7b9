#pragma once

#include <string>

#include "launch/flags/flags.h"
#include "runtime/training/checkpointer.h"

// The flags and the messages about saving.
namespace stagecraft {

// Where a run on real data saves if it has no --out.
inline constexpr const char* kRunsFolder = "stagecraft-runs";

struct PersistenceOptions {
  std::string folder;
  bool no_save = false;
  SavePolicy policy;
  bool makes_folder = false;  // in kRunsFolder; `check` sets it

  void declare(Flags& flags);
  // Takes the folder that a launcher offers in STAGECRAFT_DEFAULT_OUT, if the flags leave it open.
  void take_environment();
  // Throws std::invalid_argument if the flags conflict, or the run would stop with nowhere to save.
  void check(bool synthetic_data);
};

// Where and when the run saves, and how to stop it.
std::string describe_saving(const SavePolicy& policy, const std::string& folder, int ranks);
std::string how_to_resume(const std::string& folder);

// Makes the file that STAGECRAFT_NO_RESTART_FILE names, if it names one.
void tell_launcher_not_to_restart();

}  // namespace stagecraft
