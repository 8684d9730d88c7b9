// SSDTrain's recompute-offload-keep curve: model throughput against peak activation memory.

#include <fmt/format.h>

#include <algorithm>
#include <span>
#include <stdexcept>

#include "comm/gather.h"
#include "launch/command.h"
#include "launch/flags/device_flags.h"
#include "launch/flags/memory_flags.h"
#include "launch/flags/model_flags.h"
#include "launch/flags/output_flags.h"
#include "launch/standard_output.h"
#include "launch/text_table.h"
#include "runtime/output/output_file.h"
#include "runtime/training/trainer.h"
#include "runtime/units.h"
#include "scheduler/pictures/plot.h"
#include "scheduler/timing/statistics.h"

namespace stagecraft {
namespace {

struct Strategy {
  std::string name;
  Recompute recompute = Recompute::none;
  std::vector<Tier> tiers;
};

const std::vector<Strategy> kStrategies = {{"keep"},
                                           {"selective", Recompute::selective},
                                           {"full", Recompute::full},
                                           {"host", Recompute::none, {Tier::host}},
                                           {"ssd", Recompute::none, {Tier::ssd}},
                                           {"selective-host", Recompute::selective, {Tier::host}},
                                           {"selective-ssd", Recompute::selective, {Tier::ssd}}};

struct Point {
  const Strategy* strategy;
  int microbatch_size;
  std::string failure;
  std::int64_t activation_bytes = 0;  // on the rank that has most
  double tokens = 0;                  // in a step
  double flops = 0;                   // in a step, on a rank, and without what is recomputed
  std::vector<double> step_seconds;

  double seconds() const { return median(step_seconds); }
};

std::vector<int> halves_up_to(int size) {
  constexpr std::size_t kPoints = 4;
  std::vector<int> sizes;
  for (; size > 0 && sizes.size() < kPoints; size /= 2) sizes.insert(sizes.begin(), size);
  return sizes;
}

class CurveCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    model_.declare(flags);
    flags.section("Curve");
    std::vector<std::string> names(kStrategies.size());
    std::ranges::transform(kStrategies, names.begin(), &Strategy::name);
    flags.add("--strategies", &strategies_, "keep, a level of recomputation, a tier, or both")
        .one_of(names);
    flags
        .add("--microbatch-sizes", &sizes_,
             "a point for each; by default --microbatch-size and its halves")
        .at_least(1);
    flags.add("--schedule", &run_.schedule.name, "a name or a table");
    flags.add("--microbatches", &run_.batch.microbatches, "in a step; by default the table's, or 8")
        .at_least(1);
    flags.add("--steps", &steps_, "timed in each round, after one that is not").at_least(1);
    flags.add("--rounds", &rounds_, "in which the strategies take turns").at_least(1);
    tiers_.declare(flags);
    device_.declare(flags);
    flags.section("Output");
    flags.add("--out", &paths_, "FILE.csv, FILE.svg or both")
        .writes({{FileKind::curve, ".csv"}, {FileKind::picture, ".svg"}});
  }

  bool collective() const override { return true; }

  void run(ProcessGroup& group) override {
    const ModelChoice& choice = run_.model;
    group.agree([&] {
      constexpr double kRate = 1e-4;
      run_.model = model_.resolve();
      run_.batch.microbatches = run_.given_microbatches().value_or(kFewestDefaultMicrobatches);
      run_.memory = tiers_.resolve();
      run_.optimizer = {.steps = steps_ + 1, .learning_rate = {.peak = kRate, .floor = kRate}};
    });

    const Compute compute = open_compute(group, device_.resolve());
    if (sizes_.empty())
      sizes_ = halves_up_to(choice.microbatch_size_on(compute.device->info().kind));
    for (const int size : sizes_) measure_size(group, compute, run_, size);
    if (std::ranges::all_of(points_, [](const Point& point) { return !point.failure.empty(); })) {
      throw AgreedFailure(points_[0].failure, /*bad_input=*/true);
    }
    if (group.rank() != 0) return;
    const std::string title =
        fmt::format("{} under {} on {} x {}{}", choice.name, run_.schedule.name, group.size(),
                    compute.device->info().name,
                    compute.device->info().emulated ? ", whose times mean nothing" : "");
    print_out("{}\n{}", title, text());
    for (const std::string& path : paths_)
      write_output(path, names_picture(path) ? plot_svg(plot(title)) : csv());
  }

 private:
  // All strategies split the model by the same costs.
  void measure_size(ProcessGroup& group, const Compute& compute, RunDescription request, int size) {
    const std::size_t first = points_.size();
    for (const std::string& name : strategies_) {
      points_.push_back({&*std::ranges::find(kStrategies, name, &Strategy::name), size});
    }
    request.model.microbatch_size = size;
    CostSource costs = Measure::yes;
    for (int round = 0; round < rounds_; ++round) {
      for (Point& point : std::span(points_).subspan(first)) {
        if (!point.failure.empty()) continue;
        request.memory.recompute = point.strategy->recompute;
        request.memory.tiers = point.strategy->tiers;
        try {
          const PreparedRun job(group, compute, request, costs);
          costs = job.timings();
          time_steps(group, job, point);
        } catch (const AgreedFailure& failure) {
          point.failure = failure.what();
        }
      }
    }
  }

  static void time_steps(ProcessGroup& group, const PreparedRun& job, Point& point) {
    Trainer trainer(group, job);
    trainer.step();
    while (!trainer.done())
      point.step_seconds.push_back(std::ranges::max(gather(group, trainer.step().seconds)));
    for (const Program& program : job.layout().plan.programs) {
      point.activation_bytes = std::max(point.activation_bytes, program.arena_bytes);
    }
    point.tokens = static_cast<double>(job.batch_shape().tokens());
    point.flops = point.tokens * job.model().flops_per_token() / group.size();
  }

  std::string text() const {
    std::vector<std::vector<std::string>> rows = {
        {"strategy", "microbatch", "activations", "step", "tokens/s", "model FLOP/s a rank"}};
    std::string failures;
    for (const Point& point : points_) {
      if (!point.failure.empty()) {
        failures += fmt::format("{} at {}: {}\n", point.strategy->name, point.microbatch_size,
                                point.failure);
        continue;
      }
      rows.push_back({point.strategy->name, std::to_string(point.microbatch_size),
                      format_bytes(point.activation_bytes), format_seconds(point.seconds()),
                      format_count(point.tokens / point.seconds()),
                      fmt::format("{:.3g}", point.flops / point.seconds())});
    }
    return text_table(rows, 1) + failures;
  }

  // A point that could not run has no figures.
  std::string csv() const {
    std::string text =
        "strategy,microbatch_size,peak_activation_bytes,step_seconds,tokens_per_second,model_flops_"
        "per_second\n";
    for (const Point& point : points_) {
      text += fmt::format("{},{},", point.strategy->name, point.microbatch_size);
      text += !point.failure.empty()
                  ? ",,,\n"
                  : fmt::format("{},{},{},{}\n", point.activation_bytes, point.seconds(),
                                point.tokens / point.seconds(), point.flops / point.seconds());
    }
    return text;
  }

  Plot plot(const std::string& title) const {
    constexpr double kMiB = 1 << 20;
    Plot::Panel panel{.title = "a point for each microbatch size",
                      .x = {.label = "peak activations, MiB", .logarithmic = true},
                      .y = {.label = "model GFLOP/s a rank", .from_zero = true}};
    for (const std::string& name : strategies_) {
      Plot::Series& series = panel.series.emplace_back(Plot::Series{name});
      for (const Point& point : points_) {
        if (point.strategy->name != name || !point.failure.empty()) continue;
        series.x.push_back(point.activation_bytes / kMiB);
        series.y.push_back(point.flops / point.seconds() / 1e9);
      }
    }
    return {.title = title, .panels = {panel}};
  }

  ModelFlags model_;
  DeviceFlags device_;
  TierFlags tiers_;
  RunDescription run_{.schedule = {"1f1b"}};
  std::vector<std::string> strategies_ = {"keep", "selective", "full", "host", "ssd"};
  std::vector<int> sizes_;
  int steps_ = 3;
  int rounds_ = 2;
  std::vector<std::string> paths_;
  std::vector<Point> points_;
};

}  // namespace

std::unique_ptr<Command> make_curve_command() { return std::make_unique<CurveCommand>(); }

}  // namespace stagecraft
