#include "launch/command.h"

#include <fmt/core.h>

#include <cstdio>
#include <utility>

#include "launch/commands/train/json.h"
#include "launch/commands/train/offload_report.h"
#include "launch/commands/train/options.h"
#include "launch/commands/train/report.h"
#include "launch/commands/train/stored_flags.h"
#include "launch/flags/output_flags.h"
#include "launch/standard_output.h"
#include "runtime/faults/watchdog.h"
#include "runtime/output/metrics_file.h"
#include "runtime/output/output_file.h"
#include "runtime/placement/cores.h"
#include "runtime/planning/estimates.h"
#include "runtime/planning/replanner.h"
#include "runtime/profile/step_history.h"
#include "scheduler/pictures/timeline_pictures.h"
#include "scheduler/pictures/trace.h"
#include "scheduler/timing/statistics.h"

namespace stagecraft {
namespace {

constexpr std::size_t kRecentSteps = 25;

class TrainCommand final : public Command {
 public:
  void declare(Flags& flags) override { options_.declare(flags); }
  bool collective() const override { return true; }
  bool stopped_early() const override { return summary_.stopped.has_value(); }

  void run(ProcessGroup& group) override {
    speaks_ = group.rank() == 0;
    watchdog_.emplace(group, options_.timeout);
    options_.persistence.take_environment();
    // mpirun does not pass the environment on to other hosts, so rank 0's folder counts.
    options_.persistence.folder = group.broadcast(options_.persistence.folder, 0);
    const std::string& out = options_.persistence.folder;
    std::optional<SavedRun> saved;
    if (!out.empty()) saved = find_saved_run(group, out);
    ModelChoice choice;
    RunDescription request;
    double endurance = 0;
    CostSource costs = options_.balance == "measured" ? Measure::yes : Measure::no;
    group.agree([&] {
      choice = saved ? inherit(options_, *saved, group.size()) : options_.model.resolve();
      request = options_.description_for(choice);
      recipe_ = options_.optimizer_for(choice);
      if (!options_.profile_path.empty()) costs = ProfileFile(options_.profile_path);
      endurance = options_.memory.ssd_endurance();
      options_.persistence.check(options_.run.data.paths == std::vector<std::string>{"synthetic"});
    });
    if (!out.empty() && !options_.dry_run) folder_.emplace(group, out);
    if (saved && saved->batch.samples > 0) request.batch.resumed = saved->batch;
    group.agree([&] { open_outputs(); });

    watchdog_->enter("setting up");
    const Compute compute = open_compute(group, options_.device.resolve());
    PreparedRun job(group, compute, request, costs);
    summary_.schedule =
        options_.run.schedule.name.empty() ? job.layout().schedule : options_.run.schedule.name;
    hosts_ = group.all_gather(host_name());
    if (speaks_) say(describe_job(job, choice, describe_offload(job, hosts_, endurance)));
    if (saved) say(describe_changes(options_, choice, job, *saved));
    if (!options_.dry_run) resume_and_train(group, job, choice, saved);
    if (speaks_ && options_.json) write_standard_output(summary_line(job, summary_));
  }

 private:
  // A resume may have added inputs and --metrics since `main` checked the flags.
  void open_outputs() {
    if (!speaks_) return;
    check_outputs(*options_.declared);
    if (!options_.metrics_path.empty()) metrics_.emplace(options_.metrics_path);
  }

  void resume_and_train(ProcessGroup& group, PreparedRun& job, const ModelChoice& choice,
                        const std::optional<SavedRun>& saved) {
    watchdog_->enter("loading weights");
    RunFolder::Resumption from;
    RunHistory past;
    if (folder_) from = folder_->resume(group, job);
    if (folder_) summary_.folder = folder_->path();
    for (const std::string& warning : from.warnings) fmt::print(stderr, "WARNING: {}\n", warning);
    if (from.checkpoint) {
      const std::int64_t step = from.checkpoint->manifest().progress.step;
      const std::string folder = from.checkpoint->folder();
      past = from.checkpoint->manifest().history;
      if (step > recipe_.steps) {
        throw AgreedFailure(
            fmt::format(
                "--steps is {}, but counts the whole run, and '{}' is past that; give {} or more",
                recipe_.steps, folder, step),
            /*bad_input=*/true);
      }
      if (step == recipe_.steps && past.trend.diverged) {
        fail(Divergence(fmt::format("'{}' is worse than an untrained model", folder)),
             folder_->set_aside_diverged(group, past.healthy_step));
      }
      if (step == recipe_.steps)
        return say(fmt::format("'{}' has all {} steps; raise --steps to go on\n", folder, step));
      say(fmt::format("resuming from '{}'\n", folder));
      if (metrics_) metrics_->resume_after(step);
    }
    Trainer trainer(group, job, trace_timing(), from.checkpoint.get());
    from.checkpoint.reset();

    if (!folder_ && options_.persistence.makes_folder) {
      folder_.emplace(group, new_run_folder(group, kRunsFolder));
      summary_.folder = folder_->path();
    }
    std::optional<Checkpointer> checkpointer;
    if (folder_) {
      StoredFlags description;
      group.agree([&] {
        if (speaks_) description = describe_run(options_, choice, job, folder_->path(), saved);
      });
      checkpointer.emplace(group, options_.persistence.policy, *folder_, job, trainer, description,
                           past);
      say(describe_saving(options_.persistence.policy, folder_->path(), group.size()));
    }

    StepHistory history(options_.trace_steps);
    try {
      train(group, job, trainer, checkpointer, history);
      const std::vector<StepSpans> steps = history.gather(group);
      watchdog_.reset();
      group.agree([&] {
        if (speaks_) conclude(job, steps);
      });
      raise_output_failure(group);
    } catch (const Divergence& divergence) {
      if (!checkpointer) throw;
      fail(divergence, checkpointer->fall_back());
    } catch (const AgreedFailure& failure) {
      if (!checkpointer || !checkpointer->rescue()) throw;
      const std::int64_t step = trainer.progress().step;
      const std::string folder = folder_->path();
      fail(failure, trainer.done()
                        ? fmt::format("Step {} is saved in '{}'", step, folder)
                        : fmt::format("Step {} is saved, and {}", step, how_to_resume(folder)));
    }
  }

  [[noreturn]] static void fail(const AgreedFailure& failure, const std::string& what_is_kept) {
    throw AgreedFailure(fmt::format("{}. {}", failure.what(), what_is_kept), failure.bad_input());
  }

  void train(ProcessGroup& group, PreparedRun& job, Trainer& trainer,
             std::optional<Checkpointer>& checkpointer, StepHistory& history) {
    const Watchdog::Attachment watched(*watchdog_, [&] { return trainer.runner().activity(); });
    std::optional<Replanner> replanner;
    if (options_.run.schedule.name == kAutoSchedule)
      replanner.emplace(group, job, options_.run.schedule.search_seconds);
    bool has_better_table = false;
    const std::function<void()> meanwhile = [&] {
      if (checkpointer) checkpointer->during_step();
      has_better_table = replanner && replanner->poll();
      raise_output_failure(group);
    };
    while (!trainer.done() && !summary_.stopped) {
      watchdog_->enter("loading data");
      const StepRecord record = trainer.step(meanwhile);
      watchdog_->enter("logging and saving");
      history.record(trainer.runner().stopwatch());
      try {
        log(job, record);
      } catch (const std::exception&) {
        if (!output_failure_) output_failure_ = std::current_exception();
      }
      if (const std::optional<Stop> stop =
              checkpointer ? checkpointer->after_step(record) : std::nullopt) {
        summary_.stopped = stop->reason;
        if (speaks_ && stop->by_user) tell_launcher_not_to_restart();
      }
      if (!std::exchange(has_better_table, false) || trainer.done() || summary_.stopped) continue;
      watchdog_->enter("switching tables");
      const double before = predicted_seconds(job.layout(), job.timings());
      trainer.runner().switch_to(group, job.switch_to(replanner->take()));
      history = StepHistory(options_.trace_steps);
      summary_.switches.push_back(record.step);
      say(fmt::format("switching to a table that simulates {:.1f}% faster\n",
                      100 * (before / predicted_seconds(job.layout(), job.timings()) - 1)));
    }
    trainer.finish();
  }

  // Only rank 0 writes. The others learn of its failure beside the next step, and all then save.
  void raise_output_failure(ProcessGroup& group) {
    group.agree([this] {
      if (output_failure_) std::rethrow_exception(output_failure_);
    });
  }

  void log(const PreparedRun& job, const StepRecord& record) {
    // The first step touches its memory for the first time, so the second replaces it.
    if (++steps_taken_ == 2 || recent_.size() == kRecentSteps) recent_.erase(recent_.begin());
    recent_.push_back(record.seconds);
    summary_.last = record;
    summary_.guesses += record.guess_stood ? 1 : 0;
    summary_.guesses_stood += record.guess_stood.value_or(false) ? 1 : 0;
    summary_.median_seconds = median(recent_);

    if (const auto notice = metrics_ ? metrics_->write(metrics_line(job, record)) : std::nullopt)
      fmt::print(stderr, "note: {}\n", *notice);
    if (steps_taken_ == 1 || record.step % options_.log_every == 0 ||
        record.step == recipe_.steps || record.validation_loss || record.skipped()) {
      say(describe_step(record, recipe_.steps, job.batch_shape().tokens(),
                        summary_.median_seconds));
    }
  }

  void conclude(const PreparedRun& job, const std::vector<StepSpans>& steps) {
    const Plan& plan = job.layout().plan;
    summary_.times = time_report(job, steps);
    say(describe_times(summary_.times, hosts_));
    if (plan.sync == OptimizerSync::post_validate) {
      say(fmt::format("{} of {} steps guessed their update, and {} of the guesses stood\n",
                      summary_.guesses, steps_taken_, summary_.guesses_stood));
    }
    if (names_picture(options_.trace_path)) {
      write_output(options_.trace_path, timeline_svg(timeline_of(plan, steps.back()),
                                                     {.title = summary_.schedule + ", measured",
                                                      .time = "seconds",
                                                      .memory = "bytes of activations"}));
    } else if (!options_.trace_path.empty()) {
      write_output(options_.trace_path, trace_json(plan, steps));
    }
    if (folder_)
      say(fmt::format("\nsaved step {} in '{}'\n", summary_.last->step, folder_->path().string()));
    if (summary_.stopped)
      say(fmt::format("stopped because {}; {}\n", *summary_.stopped,
                      how_to_resume(summary_.folder)));
  }

  Timed trace_timing() const {
    return options_.trace_path.empty() ? Timed::compute_stream : Timed::all_streams;
  }

  // A failure to print waits until the run has been saved.
  void say(const std::string& text) {
    if (!speaks_ || output_failure_) return;
    if (options_.json) {
      std::fputs(text.c_str(), stderr);
      return;
    }
    try {
      write_standard_output(text);
      check_standard_output();
    } catch (const std::runtime_error&) {
      output_failure_ = std::current_exception();
    }
  }

  TrainOptions options_;
  OptimizerDescription recipe_;
  bool speaks_ = false;
  std::vector<std::string> hosts_;  // by rank
  std::optional<Watchdog> watchdog_;
  std::optional<RunFolder> folder_;
  std::optional<MetricsFile> metrics_;
  std::exception_ptr output_failure_;  // on rank 0

  std::int64_t steps_taken_ = 0;  // since the run began or resumed
  std::vector<double> recent_;    // steps' times
  RunSummary summary_;
};

}  // namespace

std::unique_ptr<Command> make_train_command() { return std::make_unique<TrainCommand>(); }

}  // namespace stagecraft
