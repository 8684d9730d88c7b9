#include "launch/train/persistence.h"

#include <fmt/core.h>

#include <stdexcept>

namespace stagecraft {

void PersistenceOptions::declare(Flags& flags) {
  flags.section("Checkpoints");
  flags.add("--out", &folder, "a folder to save in; the same command resumes from it")
      .writes(FileKind::run);
  flags.add("--save-every", &save_every, "steps between checkpoints; the last step has one too")
      .at_least(1);
  flags.add("--keep", &keep, "how many of the newest checkpoints stay").at_least(1);
  flags.add("--stop-after", &stop_after, "save after this step, and exit with 75").at_least(1);
  flags.add("--time-limit", &time_limit, "seconds after which to save and exit with 75")
      .at_least(0);
}

void PersistenceOptions::check() const {
  if (!folder.empty() || (!stop_after && !time_limit)) return;
  throw std::invalid_argument(fmt::format(
      "{} stops the run early, and without --out its work would be lost; name a folder to save in",
      stop_after ? "--stop-after" : "--time-limit"));
}

Persistence::Persistence(ProcessGroup& group, const PersistenceOptions& options,
                         const RunFolder& folder, const Job& job)
    : group_(group),
      options_(options),
      saver_(group, folder, job, options.keep),
      request_(folder.path(), options.time_limit) {}

void Persistence::during_step() {
  saver_.poll();
  stop_ = request_.poll(group_, 2 * step_seconds_);  // this step, and then one more
}

std::optional<std::string> Persistence::after_step(Trainer& trainer, const StepRecord& record) {
  step_seconds_ = record.seconds;
  if (record.step == options_.stop_after) stop_ = "--stop-after asked for it";
  if (stop_ || trainer.done() || record.step % options_.save_every == 0) {
    saver_.save(trainer.pipeline().parameters(), trainer.progress());
  }
  if (!stop_ && !trainer.done()) return std::nullopt;
  saver_.finish();
  request_.clear(group_);
  return trainer.done() ? std::nullopt : stop_;
}

}  // namespace stagecraft
