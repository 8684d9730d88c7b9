#include "runtime/training/checkpointer.h"

#include <algorithm>
#include <utility>

namespace stagecraft {

Checkpointer::Checkpointer(ProcessGroup& group, const SavePolicy& policy, const RunFolder& folder,
                           const PreparedRun& run, Trainer& trainer, StoredFlags flags,
                           RunHistory history)
    : group_(group),
      policy_(policy),
      folder_(folder),
      trainer_(trainer),
      saver_(group, folder, run, std::move(flags)),
      request_(folder.path(), policy.time_limit),
      history_(std::move(history)),
      saved_step_(trainer.progress().step) {
  listen_for_interrupts();
}

void Checkpointer::during_step() {
  saver_.poll();
  // Not stopping now commits the run to the step in flight and to the next one.
  if (const auto reason = request_.poll(group_, 2 * step_seconds_))
    stop_ = {*reason, /*by_user=*/*reason == kInterrupted};
  const std::chrono::duration<double, std::ratio<60>> unsaved = Clock::now() - saved_at_;
  overdue_ = policy_.every_minutes > 0 && group_.any(unsaved.count() >= policy_.every_minutes);
}

std::optional<Stop> Checkpointer::after_step(const StepRecord& record) {
  step_seconds_ = record.seconds;
  // A step's loss comes before its update, so only the next step shows that a checkpoint is good.
  if (saved_step_ == record.step - 1 && history_.trend.healthy && trainer_.trend().healthy)
    history_.healthy_step = saved_step_;
  // A single rank polls again for free, and so stops without taking another step.
  if (group_.size() == 1) during_step();
  if (record.step == policy_.stop_after) stop_ = {"--stop-after asked for it", /*by_user=*/true};

  if (!stop_ && !trainer_.done()) {
    const bool due = record.step % policy_.every_steps == 0;
    if (overdue_ && !due) history_.timed_steps.push_back(record.step);
    if (overdue_ || due) save(/*last=*/false);
    return std::nullopt;
  }
  save(/*last=*/true);
  const bool had_file = request_.clear(group_);
  if (stop_ && had_file) stop_->by_user = true;
  return trainer_.done() ? std::nullopt : stop_;
}

void Checkpointer::save(bool last) {
  history_.trend = trainer_.trend();
  Retention retention{policy_.keep, history_.healthy_step, history_.timed_steps};
  // No step follows the run's final checkpoint, so it counts as healthy if its own step was.
  if (trainer_.done() && history_.trend.healthy) retention.healthy_step = 0;
  saver_.save(trainer_.runner().parameters(), trainer_.progress(), retention, history_);
  saved_step_ = trainer_.progress().step;
  saved_at_ = Clock::now();
  overdue_ = false;
  if (last) saver_.finish();
}

bool Checkpointer::rescue() {
  try {
    if (saved_step_ != trainer_.progress().step) save(/*last=*/false);
    saver_.finish();
  } catch (const AgreedFailure&) {
    return false;  // the first failure is the one to report
  }
  return std::ranges::count(folder_.steps(group_), trainer_.progress().step) > 0;
}

std::string Checkpointer::fall_back() {
  saver_.finish();
  return folder_.set_aside_diverged(group_, history_.healthy_step);
}

}  // namespace stagecraft
