#include "launch/command.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdio>
#include <stdexcept>

#include "launch/commands/compare/cost_source.h"
#include "launch/commands/compare/measure.h"
#include "launch/commands/compare/output.h"
#include "launch/flags/output_flags.h"
#include "launch/standard_output.h"
#include "runtime/output/output_file.h"
#include "scheduler/pictures/timeline_pictures.h"

namespace stagecraft::compare {
namespace {

// One run of the command. Every rank takes part, and rank 0 gathers the results.
class Sweep {
 public:
  // Checks all the input, and does not communicate. `compute` is null unless it is to measure.
  Sweep(const Options& options, ProcessGroup& world, const Compute* compute)
      : options_(options),
        world_(world),
        compute_(compute),
        choice_(options.model.resolve()),
        source_(options),
        candidates_(options.candidates()),
        settings_(options.settings(
            candidates_, choice_,
            compute != nullptr ? compute->device->info().kind : source_.device_kind(), world.size(),
            source_.profiled_ranks())),
        dtype_(compute != nullptr
                   ? compute->dtype
                   : options.device.resolve().dtype.value_or(source_.usual_dtype())) {}

  void run() {
    describe();
    for (const Setting& setting : settings_) {
      // Ranks that a shorter pipeline has no use for wait here for the next setting.
      const bool member = world_.rank() < setting.ranks * setting.replicas;
      ProcessGroup group = world_.split(member ? 0 : 1);
      if (!member) continue;
      for (const Candidate& candidate : candidates_) {
        comparison_.entries.push_back(assess(candidate, setting, group));
      }
      if (world_.rank() == 0) print_latest_setting();
    }
    world_.agree([&] {
      if (world_.rank() != 0) return;
      if (has_results()) write_results();
      if (failure_) throw std::runtime_error(*failure_);
      if (!has_results()) throw std::invalid_argument(comparison_.entries.front().refusal);
    });
  }

 private:
  void describe() {
    comparison_ = {.model = fmt::format("{} ({} layers, hidden {}, sequence {}, {})", choice_.name,
                                        choice_.config.blocks, choice_.config.hidden, choice_.seq,
                                        name_of(dtype_)),
                   .seq = choice_.seq,
                   .costs = source_.description(),
                   .memory_bytes = source_.memory_bytes()};
    if (compute_ != nullptr) {
      comparison_.device = compute_->description;
      comparison_.notes = compute_->notices;
    }
    if (source_.profiled_ranks() == 1) {
      comparison_.notes.emplace_back("the profile is of one rank, so links are simulated as free");
    }
  }

  Entry assess(const Candidate& candidate, const Setting& setting, ProcessGroup& group) {
    Entry entry{.setting = setting, .schedule = candidate.schedule, .label = candidate.label()};
    const Entry blank = entry;
    const auto refused = [&](const std::exception& error) {
      entry = blank;
      entry.refusal = error.what();
    };
    try {
      const Model model(choice_.config, {setting.microbatch_size, choice_.seq, dtype_});
      constexpr double kRate = 1e-4;
      RunDescription run{
          .model = {.config = choice_.config,
                    .seq = choice_.seq,
                    .microbatch_size = setting.microbatch_size},
          .mesh = {setting.replicas},
          .batch = {setting.microbatches},
          .schedule = {candidate.schedule, candidate.table, candidate.chunks},
          .optimizer = {.steps = options_.steps + 1, .learning_rate = {kRate, kRate}}};
      const Timings timings = sped_up(source_.timings_for(model, group, compute_),
                                      setting.compute_speed, setting.network_speed);
      if (compute_ != nullptr) {
        const PreparedRun job(group, *compute_, run, timings);
        run_and_predict(entry, candidate, job, group);
      } else {
        ModelledMachine machine(timings, setting.ranks * setting.replicas, dtype_);
        timeline_ = predict(entry, candidate, plan_run(run, machine).layout, timings);
      }
    } catch (const std::invalid_argument& error) {
      refused(error);
    } catch (const AgreedFailure& error) {
      refused(error);
      if (!error.bad_input()) failure_ = fmt::format("{} failed: {}", entry.label, error.what());
    }
    return entry;
  }

  void run_and_predict(Entry& entry, const Candidate& candidate, const PreparedRun& job,
                       ProcessGroup& group) {
    const Measurement run = measure(group, job, options_.steps,
                                    source_.is_live() ? Rehearse::between_steps : Rehearse::no);
    if (group.rank() != 0) return;
    entry.levels[kMeasured] = figures_of(run.summary, run.activations);
    entry.measured_ranks = run.summary.ranks;
    Timings timings = run.timings.value_or(job.timings());
    timings.network = job.timings().network;
    Layout layout = job.layout();
    layout.workload = workload_of(job.model(), timings);
    timeline_ = predict(entry, candidate, layout, timings);
  }

  bool has_results() const {
    return std::ranges::any_of(comparison_.entries, &std::string::empty, &Entry::refusal);
  }

  // Nothing is printed before there is a result, so that a refusal of everything is said once.
  void print_latest_setting() {
    if (options_.json || !has_results()) return;
    if (printed_ == 0) print_out("{}", describe_sources(comparison_));
    const std::span<const Entry> entries = comparison_.entries;
    for (; printed_ < entries.size(); printed_ += candidates_.size()) {
      print_out("{}", describe_entries(comparison_, entries.subspan(printed_, candidates_.size()),
                                       options_.per_rank));
    }
  }

  void write_results() {
    const Entry& first = comparison_.entries.front();
    if (options_.json) {
      print_out("{}", comparison_json(comparison_));
    } else if (comparison_.entries.size() == 1) {
      print_out("Simulated timeline, in seconds:\n{}",
                timeline_text(timeline_, standard_output_style()));
    }
    for (const std::string& path : options_.out_paths) {
      write_output(path, names_picture(path) ? comparison_svg(comparison_, options_.metric)
                                             : comparison_csv(comparison_));
    }
    if (options_.timeline_path.empty()) return;
    write_output(options_.timeline_path,
                 timeline_svg(timeline_, {.title = fmt::format(
                                              "{}, {}: simulated from {}", first.label,
                                              describe_setting(first.setting), comparison_.costs),
                                          .time = "simulated seconds",
                                          .memory = "activation bytes"}));
  }

  const Options& options_;
  ProcessGroup& world_;
  const Compute* compute_;
  ModelChoice choice_;
  CostSource source_;
  std::vector<Candidate> candidates_;
  std::vector<Setting> settings_;
  DType dtype_;

  Comparison comparison_;
  std::optional<std::string> failure_;  // of a run, through no fault of the input
  std::size_t printed_ = 0;             // entries
  Timeline timeline_;                   // the latest entry's
};

class CompareCommand final : public Command {
 public:
  void declare(Flags& flags) override { options_.declare(flags); }
  bool collective() const override { return options_.measure; }

  void run(ProcessGroup& world) override {
    world.agree([&] { options_.check(); });
    std::optional<Compute> compute;
    if (options_.measure) compute = open_compute(world, options_.device.resolve());
    std::optional<Sweep> sweep;
    world.agree([&] { sweep.emplace(options_, world, compute ? &*compute : nullptr); });
    sweep->run();
  }

 private:
  Options options_;
};

}  // namespace
}  // namespace stagecraft::compare

std::unique_ptr<stagecraft::Command> stagecraft::make_compare_command() {
  return std::make_unique<compare::CompareCommand>();
}
