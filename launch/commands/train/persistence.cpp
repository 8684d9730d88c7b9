#include "launch/commands/train/persistence.h"

#include <fmt/core.h>

#include <cstdlib>
#include <fstream>
#include <stdexcept>

#include "launch/shell_word.h"

namespace stagecraft {

void PersistenceOptions::declare(Flags& flags) {
  flags.section("Checkpoints");
  flags
      .add("--out", &folder,
           "a folder to save in and resume from; by default a new one in ./stagecraft-runs")
      .writes(FileKind::run);
  flags.add("--no-save", &no_save, "save nothing; the default for synthetic data without --out");
  flags
      .add("--save-every", &policy.every_steps,
           "steps between checkpoints; the last step has one too")
      .at_least(1)
      .stored();
  flags
      .add("--save-minutes", &policy.every_minutes,
           "also save after this long without a checkpoint; 0 is off")
      .at_least(0)
      .stored();
  flags
      .add("--keep", &policy.keep,
           "how many of the newest checkpoints stay, besides the last healthy one")
      .at_least(1)
      .stored();
  flags.add("--stop-after", &policy.stop_after, "save after this step, and exit with 75")
      .at_least(1);
  flags.add("--time-limit", &policy.time_limit, "seconds after which to save and exit with 75")
      .at_least(0);
}

void PersistenceOptions::take_environment() {
  const char* offered = std::getenv("STAGECRAFT_DEFAULT_OUT");
  if (offered != nullptr && folder.empty() && !no_save) folder = offered;
}

void PersistenceOptions::check(bool synthetic_data) {
  if (no_save && !folder.empty()) {
    throw std::invalid_argument(fmt::format(
        "--out is '{}' and --no-save is given too, but they contradict each other; leave one out",
        folder));
  }
  makes_folder = folder.empty() && !no_save && !synthetic_data;
  if (!folder.empty() || makes_folder || (!policy.stop_after && !policy.time_limit)) return;
  throw std::invalid_argument(
      fmt::format("{} stops the run early, and without --out its work would be lost; name a folder "
                  "to save in{}",
                  policy.stop_after ? "--stop-after" : "--time-limit",
                  no_save ? ", in place of --no-save" : ""));
}

std::string describe_saving(const SavePolicy& policy, const std::string& folder, int ranks) {
  const std::string touch = "touch " + shell_word(std::filesystem::path(folder) / "STOP");
  return fmt::format(
      "saving in '{}' every {} steps{}, and at the end\nto save and stop, {}\n", folder,
      policy.every_steps,
      policy.every_minutes > 0 ? fmt::format(" or {} minutes", policy.every_minutes) : "",
      ranks > 1 ? fmt::format("run `{}` or send mpirun SIGUSR1; on Ctrl-C, mpirun leaves only a "
                              "second to save",
                              touch)
                : fmt::format("press Ctrl-C or run `{}`", touch));
}

std::string how_to_resume(const std::string& folder) {
  return fmt::format("`stagecraft train --out {}` resumes", shell_word(folder));
}

void tell_launcher_not_to_restart() {
  if (const char* path = std::getenv("STAGECRAFT_NO_RESTART_FILE"))
    std::ofstream(path, std::ios::app).close();
}

}  // namespace stagecraft
