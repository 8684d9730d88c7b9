#include "launch/command.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <stdexcept>

#include "launch/commands/compare/report.h"
#include "launch/flags/cost_flags.h"
#include "launch/flags/device_flags.h"
#include "launch/flags/model_flags.h"
#include "launch/flags/output_flags.h"
#include "launch/standard_output.h"
#include "runtime/measure/compare/sweep.h"
#include "runtime/output/output_file.h"
#include "runtime/require.h"
#include "scheduler/pictures/timeline_pictures.h"
#include "scheduler/schedules.h"

namespace stagecraft {
namespace {

using compare::Comparison;

bool has_results(const Comparison& comparison) {
  return std::ranges::any_of(comparison.entries, &std::string::empty, &compare::Entry::refusal);
}

class CompareCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    flags.add("schedules", &sweep_.schedules,
              fmt::format("CSV tables, or any of {}; by default all of those",
                          fmt::join(schedule_names(), ", ")));
    model_.declare(flags);

    flags.section("Sweep (every combination of the lists)");
    flags
        .add_count("--ranks", &sweep_.ranks,
                   "ranks in a pipeline; by default the job's, the table's or the profile's, or 4")
        .at_most(kMaxRanks);
    flags
        .add_count("--microbatches", &sweep_.microbatches,
                   "by default the table's, or as in `train`")
        .at_most(1 << 24);
    flags.add_count("--chunks", &sweep_.chunks,
                    "stages on each rank, if the schedule allows a choice");
    flags
        .add_count("--replicas", &sweep_.run.mesh.replicas,
                   "data-parallel pipelines, each with its own samples")
        .at_most(4096);
    flags
        .add_count(
            "--global-batch", &sweep_.run.batch.global_batch,
            "samples in a step; it sets --microbatches, or the microbatch size if that flag is "
            "given")
        .at_most(1 << 24);
    flags.add("--compute-speed", &sweep_.compute_speeds, "simulate devices this many times as fast")
        .at_least(1e-6)
        .at_most(1e6);
    flags.add("--network-speed", &sweep_.network_speeds, "simulate links this many times as fast")
        .at_least(1e-6)
        .at_most(1e6);
    flags.add("--grid", &sweep_.grid, "sweep each speed that is not given over 0.1,1,10");

    flags.section("Costs");
    source_.declare(flags);
    flags.add("--measure", &measure_,
              "also run each schedule, under mpirun. Without --hardware or --profile, the layers "
              "are profiled between the steps");
    flags.add_count("--steps", &sweep_.steps, "steps that --measure times; it reports their median")
        .at_most(10000);
    device_.declare(flags);

    flags.section("Output");
    flags.add("--out", &out_paths_, "a .csv file for the figures, an .svg file for a plot, or both")
        .writes({{FileKind::comparison, ".csv"}, {FileKind::picture, ".svg"}});
    flags.add("--metric", &metric_, "what the plot shows").one_of(compare::metric_names());
    flags.add("--timeline", &timeline_path_, "an SVG file for one schedule's simulated timeline")
        .writes(FileKind::picture);
    flags.add("--per-rank", &per_rank_, "print each rank's memory and time");
    flags.add("--json", &json_, "print one JSON object");
  }

  bool collective() const override { return measure_; }

  void run(ProcessGroup& world) override {
    world.agree([&] {
      if (source_.given() || !measure_) sweep_.costs = source_.resolve();
      require(!measure_ ||
                  (!sweep_.grid && sweep_.compute_speeds.empty() && sweep_.network_speeds.empty()),
              "--measure runs at the machine's own speed, but --grid, --compute-speed or "
              "--network-speed asks for another; leave one out");
      sweep_.run.model = model_.resolve();
    });
    sweep_.dtype = device_.resolve().dtype;
    sweep_.draws_timeline = !timeline_path_.empty();
    std::optional<Compute> compute;
    if (measure_) compute = open_compute(world, device_.resolve());
    const auto show = [&](const Comparison& so_far) {
      if (world.rank() == 0 && !json_) print_new_entries(so_far);
    };
    const Comparison comparison = run_sweep(world, compute ? &*compute : nullptr, sweep_, show);
    world.agree([&] {
      if (world.rank() != 0) return;
      if (has_results(comparison)) publish(comparison);
      if (comparison.failure) throw std::runtime_error(*comparison.failure);
      if (!has_results(comparison)) throw std::invalid_argument(comparison.entries[0].refusal);
    });
  }

 private:
  // Nothing is printed until there is a result, so that a refusal of everything is given only once.
  void print_new_entries(const Comparison& comparison) {
    if (!has_results(comparison)) return;
    if (printed_ == 0) write_standard_output(describe_sources(comparison));
    for (; printed_ < comparison.entries.size(); printed_ += comparison.variants) {
      const auto entries = std::span(comparison.entries).subspan(printed_, comparison.variants);
      write_standard_output(describe_entries(entries, comparison.memory_bytes, per_rank_));
    }
  }

  void publish(const Comparison& comparison) const {
    if (json_) {
      write_standard_output(json_of(comparison));
    } else if (comparison.entries.size() == 1) {
      print_out("Simulated timeline, in seconds:\n{}",
                timeline_text(comparison.timeline, standard_output_style()));
    }
    for (const std::string& path : out_paths_)
      write_output(path, names_picture(path) ? svg_of(comparison, metric_) : csv_of(comparison));
    if (timeline_path_.empty()) return;
    const compare::Entry& entry = comparison.entries[0];
    const std::string title = fmt::format("{}, {}: simulated from {}", entry.label,
                                          describe_setting(entry.setting), comparison.costs);
    const TimelineLabels labels{title, "simulated seconds", "activation bytes"};
    write_output(timeline_path_, timeline_svg(comparison.timeline, labels));
  }

  compare::Sweep sweep_;
  ModelFlags model_;
  CostSourceFlags source_;
  bool measure_ = false;
  DeviceFlags device_;
  std::vector<std::string> out_paths_;
  std::string metric_ = "throughput";
  std::string timeline_path_;
  bool per_rank_ = false;
  bool json_ = false;
  std::size_t printed_ = 0;  // the number of entries
};

}  // namespace

std::unique_ptr<Command> make_compare_command() { return std::make_unique<CompareCommand>(); }

}  // namespace stagecraft
