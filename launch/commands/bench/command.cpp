#include "launch/command.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdio>
#include <stdexcept>

#include "launch/commands/bench/json.h"
#include "launch/commands/bench/plot.h"
#include "launch/commands/bench/report.h"
#include "launch/commands/bench/runner.h"
#include "launch/commands/bench/sweep.h"
#include "launch/flags/device_flags.h"
#include "launch/flags/output_flags.h"
#include "launch/standard_output.h"
#include "model/files/text_file.h"
#include "runtime/output/output_file.h"

namespace stagecraft::throughput {
namespace {

Results read_results(const std::string& path) { return parse_results(read_text_file(path), path); }

class BenchCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    sweep_.declare(flags);

    flags.section("Timing");
    flags.add("--seconds", &duration_.seconds, "of timed steps in a case, which takes 3 or more")
        .at_least(0)
        .at_most(3600);
    flags.add("--steps", &duration_.steps, "timed steps in a case, in place of --seconds")
        .at_least(1)
        .at_most(1e5);
    flags
        .add("--warmup-steps", &duration_.warmup_steps,
             "untimed steps before those; by default a quarter of --seconds")
        .at_least(1);
    flags.add("--no-probes", &no_probes_, "leave out the machine's ceilings");

    device_.declare(flags);

    flags.section("Output");
    flags.add("--out", &out_paths_, "FILE.json for the results, FILE.svg for a plot, or both")
        .writes({{FileKind::bench, ".json"}, {FileKind::picture, ".svg"}});
    flags.add("--json", &json_, "print one JSON object, and the tables to standard error");
    flags.add("--compare", &compared_paths_,
              "BEFORE.json to compare this run with, or BEFORE.json AFTER.json to run nothing");
  }

  bool collective() const override { return compared_paths_.size() < 2; }

  void run(ProcessGroup& group) override {
    if (!collective()) return compare_files();
    const bool speaks = group.rank() == 0;
    group.agree([&] {
      sweep_.check(group.size());
      if (speaks && !compared_paths_.empty()) baseline_ = read_results(compared_paths_[0]);
    });
    const Compute compute = open_compute(group, device_.resolve());
    std::vector<Case> cases;
    group.agree([&] { cases = sweep_.cases(group.size(), compute.device->info()); });

    if (sweep_.compares_strategies()) {  // as many steps for each, or their losses would differ
      duration_.steps = duration_.steps.value_or(5);
      duration_.warmup_steps = duration_.warmup_steps.value_or(1);
    }
    Runner runner(group, compute, duration_);
    if (!no_probes_) runner.probe();
    for (const Case& point : cases) {
      const Row& row = runner.run(point);
      if (speaks)
        std::fputs(describe_progress(runner.results(), row, cases.size()).c_str(), stderr);
    }
    group.agree([&] {
      if (speaks) publish(runner.results());
    });
  }

 private:
  void publish(const Results& results) const {
    if (std::ranges::none_of(results.rows,
                             [](const Row& row) { return row.measured.has_value(); })) {
      throw std::invalid_argument("no case could run, for the reasons above; nothing was written");
    }
    say('\n' + describe_results(results));
    if (baseline_) say('\n' + describe_comparison(compare(*baseline_, results)));
    if (json_) write_standard_output(json_of(results));
    for (const std::string& path : out_paths_)
      write_output(path, names_picture(path) ? plot_results(results) : json_of(results));
  }

  void compare_files() const {
    if (compared_paths_.size() > 2) {
      throw std::invalid_argument(
          fmt::format("--compare names {} files, but takes one or two; compare them in pairs",
                      compared_paths_.size()));
    }
    if (!out_paths_.empty()) {
      throw std::invalid_argument(fmt::format(
          "--out names '{}', but comparing two files makes no new results; leave it out, and "
          "redirect the output of --json",
          out_paths_[0]));
    }
    const Results before = read_results(compared_paths_[0]);
    const Comparison comparison = compare(before, read_results(compared_paths_[1]));
    say(describe_comparison(comparison));
    if (json_) write_standard_output(json_of(comparison));
  }

  void say(const std::string& text) const {
    if (!json_) return write_standard_output(text);
    std::fputs(text.c_str(), stderr);
  }

  SweepFlags sweep_;
  Duration duration_;
  bool no_probes_ = false;
  DeviceFlags device_;
  std::vector<std::string> out_paths_;
  bool json_ = false;
  std::vector<std::string> compared_paths_;

  std::optional<Results> baseline_;
};

}  // namespace
}  // namespace stagecraft::throughput

std::unique_ptr<stagecraft::Command> stagecraft::make_bench_command() {
  return std::make_unique<throughput::BenchCommand>();
}
