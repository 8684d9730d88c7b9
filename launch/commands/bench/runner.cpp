#include "launch/commands/bench/runner.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

#include "comm/gather.h"
#include "launch/commands/bench/environment.h"
#include "runtime/profile/step_history.h"
#include "runtime/training/trainer.h"

namespace stagecraft::throughput {
namespace {

constexpr double kFewestSteps = 3;
constexpr double kMostSteps = 1000;
constexpr int kStepsForBubble = 50;
constexpr double kLearningRate = 1e-4;

// A step that skips its update is quicker than a real one.
StepRecord take_step(Trainer& trainer) {
  const StepRecord record = trainer.step();
  if (record.skipped()) {
    throw AgreedFailure("the gradient was not finite, so the steps' times would mislead",
                        /*bad_input=*/false);
  }
  return record;
}

int count_devices(ProcessGroup& group, const Compute& compute) {
  if (!compute.on_gpu()) return group.size();
  const std::vector<std::string> gpus = group.all_gather(compute.memory_pool);
  return static_cast<int>(std::set(gpus.begin(), gpus.end()).size());
}

}  // namespace

Runner::Runner(ProcessGroup& world, const Compute& compute, const Duration& duration)
    : world_(world),
      compute_(compute),
      duration_(duration),
      results_{.environment = survey_environment(world, compute)} {
  if (compute.device->info().emulated) duration_.seconds = 0;
}

void Runner::probe() {
  results_.probes = {probe_devices(world_, compute_), probe_links(world_, compute_),
                     probe_all_reduce(world_, compute_)};
}

const Row& Runner::run(const Case& point) {
  Row& row = results_.rows.emplace_back(Row{.what = point});
  const bool works = world_.rank() < point.ranks;
  ProcessGroup group = world_.split(works ? 0 : 1);
  try {
    if (works) row.measured = measure(group, point);
  } catch (const AgreedFailure& failure) {
    row.reason = failure.what();
  }
  world_.sleep_at_barrier();
  return row;
}

Measurement Runner::measure(ProcessGroup& group, const Case& point) {
  std::optional<Timings>& timings = timings_[{point.workload, point.microbatch_size, point.ranks}];
  // With no last step, each one loads the next batch, as in a long run.
  const PreparedRun job(
      group, compute_,
      {.model = {.config = point.model, .seq = point.seq, .microbatch_size = point.microbatch_size},
       .mesh = {point.replicas},
       .batch = {point.microbatches},
       .schedule = {.name = point.schedule, .chunks = point.chunks},
       .optimizer = {.steps = std::numeric_limits<std::int64_t>::max(),
                     .learning_rate = {.peak = kLearningRate, .floor = kLearningRate}}},
      timings ? CostSource(*timings) : Measure::yes);
  timings = job.timings();
  Measurement measured{.devices = count_devices(group, compute_),
                       .flops_per_token = job.model().flops_per_token(),
                       .split = blocks_of(job.layout().split),
                       .peak_bytes = job.device_bytes()};
  time_steps(group, job, measured);
  note_fast_paths(results_.environment, job.kernels());
  return measured;
}

void Runner::time_steps(ProcessGroup& group, const PreparedRun& job, Measurement& measured) const {
  Trainer trainer(group, job);
  double latest = 0;  // on the slowest rank, so that all count alike
  double spent = 0;
  do {
    latest = std::ranges::max(gather(group, take_step(trainer).seconds));
    spent += latest;
    ++measured.warmup_steps;
  } while (duration_.warmup_steps ? measured.warmup_steps < *duration_.warmup_steps
                                  : spent < duration_.seconds / 4);

  const int steps = duration_.steps.value_or(static_cast<int>(
      std::clamp(std::ceil(duration_.seconds / latest), kFewestSteps, kMostSteps)));
  StepHistory history(std::min(steps, kStepsForBubble));
  for (int step = 0; step < steps; ++step) {
    const StepRecord record = take_step(trainer);
    history.record(trainer.runner().stopwatch());
    measured.step_seconds.push_back(record.seconds);
    measured.loss = record.loss;
  }

  const std::vector<StepSpans> spans = history.gather(group);
  if (group.rank() != 0) return;
  const StepSummary summary = summarize_steps(job.layout().plan, spans);
  measured.makespan_bubble = summary.bubble(summary.makespan);
  measured.span_bubble = summary.bubble(summary.span);
  measured.rank_seconds = summary.ranks;
}

}  // namespace stagecraft::throughput
