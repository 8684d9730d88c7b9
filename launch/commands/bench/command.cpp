#include "launch/command.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <stdexcept>

#include "launch/commands/bench/report.h"
#include "launch/flags/device_flags.h"
#include "launch/flags/model_flags.h"
#include "launch/flags/output_flags.h"
#include "launch/shell_word.h"
#include "launch/standard_output.h"
#include "model/files/text_file.h"
#include "runtime/measure/benchmark/files.h"
#include "runtime/measure/benchmark/runner.h"
#include "runtime/measure/benchmark/sweep.h"
#include "runtime/measure/lists.h"
#include "runtime/output/output_file.h"

namespace stagecraft {
namespace {

using benchmark::Results;

Results read_results(const std::string& path) {
  return benchmark::parse_results(read_text_file(path), path);
}

std::string command_line() {
  std::ifstream file("/proc/self/cmdline");
  std::vector<std::string> words;
  for (std::string word; std::getline(file, word, '\0');) words.push_back(shell_word(word));
  return fmt::format("{}", fmt::join(words, " "));
}

class BenchCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    const auto workloads = distinct(benchmark::named_workloads(), &benchmark::Case::workload);
    flags.section("Sweep");
    flags.add("--workload", &sweep_.workloads,
              fmt::format("any of {}; by default two that suit the device, unless a model is given",
                          fmt::join(workloads, ", ")));
    flags.add(
        "--schedule", &sweep_.schedules,
        "names, CSV tables or `all`; by default 1f1b, and on several ranks zb-h1 and zb-v too");
    flags
        .add("--ranks", &sweep_.ranks,
             "how many of the job's ranks a case uses; by default one, and then all")
        .at_least(1);
    flags
        .add("--microbatches", &sweep_.microbatches,
             "microbatches in a step; by default the workload's, or 8")
        .at_least(1);
    flags.add("--chunks", &sweep_.chunks, "stages on each rank, if the schedule allows a choice")
        .at_least(1);
    flags
        .add("--replicas", &sweep_.replicas, "data-parallel pipelines that share each case's ranks")
        .at_least(1);
    flags.add(
        "--strategies", &sweep_.strategies,
        "train one batch in each way: on one device, data parallel, in a naive pipeline, in a "
        "pipeline with microbatches, and in each hybrid");
    model_.declare(flags);

    flags.section("Timing");
    flags
        .add("--seconds", &timing_.seconds, "how long to time each case; it takes at least 3 steps")
        .at_least(0)
        .at_most(3600);
    flags.add("--steps", &timing_.steps, "timed steps in each case, in place of --seconds")
        .at_least(1)
        .at_most(1e5);
    flags
        .add("--warmup-steps", &timing_.warmup_steps,
             "untimed steps at the start of each case; by default they fill a quarter of --seconds")
        .at_least(1);
    flags.add("--no-probes", &no_probes_, "do not measure the rates of the devices and the links");
    device_.declare(flags);

    flags.section("Output");
    flags.add("--out", &out_paths_, "FILE.json for the results, FILE.svg for a plot, or both")
        .writes({{FileKind::bench, ".json"}, {FileKind::picture, ".svg"}});
    flags.add("--json", &json_, "print one JSON object, and send the tables to standard error");
    flags.add("--compare", &compared_paths_,
              "BEFORE.json compares this run with that file; BEFORE.json AFTER.json compares two "
              "files and runs nothing");
  }

  bool collective() const override { return compared_paths_.size() < 2; }

  void run(ProcessGroup& group) override {
    if (!collective()) return compare_files();
    const bool speaks = group.rank() == 0;
    std::optional<Results> baseline;
    group.agree([&] {
      if (model_.given() && !sweep_.workloads.empty()) {
        throw std::invalid_argument(
            fmt::format("--workload is '{}' and a model flag is given too, but a named workload is "
                        "fixed; leave "
                        "--workload out and give the whole shape, such as --model gpt2-124m "
                        "--microbatch-size 16",
                        sweep_.workloads[0]));
      }
      if (model_.given()) sweep_.model = model_.resolve();
      sweep_.check(group.size());
      if (speaks && !compared_paths_.empty()) baseline = read_results(compared_paths_[0]);
    });
    const Compute compute = open_compute(group, device_.resolve());
    std::vector<benchmark::Case> cases;
    group.agree([&] { cases = sweep_.cases(group.size(), compute.device->info()); });

    if (sweep_.strategies) {  // Their losses agree only after the same number of steps.
      timing_.steps = timing_.steps.value_or(5);
      timing_.warmup_steps = timing_.warmup_steps.value_or(1);
    }
    Results results =
        run_cases(group, compute, cases, timing_, !no_probes_, [&](const Results& so_far) {
          if (speaks) std::fputs(describe_progress(so_far, cases.size()).c_str(), stderr);
        });
    results.environment.command = command_line();
    group.agree([&] {
      if (speaks) publish(results, baseline);
    });
  }

 private:
  void publish(const Results& results, const std::optional<Results>& baseline) const {
    if (std::ranges::all_of(results.rows, [](const auto& row) { return !row.measured; }))
      throw std::invalid_argument("no case could run, for the reasons above; nothing was written");
    say('\n' + describe_results(results));
    if (baseline) say('\n' + describe_diff(diff_of(*baseline, results)));
    if (json_) write_standard_output(json_of(results));
    for (const std::string& path : out_paths_)
      write_output(path, names_picture(path) ? svg_of(results) : json_of(results));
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
    const benchmark::Diff diff = diff_of(before, read_results(compared_paths_[1]));
    say(describe_diff(diff));
    if (json_) write_standard_output(json_of(diff));
  }

  void say(const std::string& text) const {
    if (!json_) return write_standard_output(text);
    std::fputs(text.c_str(), stderr);
  }

  benchmark::Sweep sweep_;
  ModelFlags model_;
  TimingOptions timing_;
  bool no_probes_ = false;
  DeviceFlags device_;
  std::vector<std::string> out_paths_;
  bool json_ = false;
  std::vector<std::string> compared_paths_;
};

}  // namespace

std::unique_ptr<Command> make_bench_command() { return std::make_unique<BenchCommand>(); }

}  // namespace stagecraft
