#include "runtime/measure/timed_steps.h"

#include <algorithm>
#include <cmath>

#include "comm/gather.h"
#include "runtime/profile/layer_profiler.h"
#include "runtime/profile/step_history.h"
#include "runtime/training/trainer.h"

namespace stagecraft {
namespace {

constexpr double kFewestSteps = 3;
constexpr double kMostSteps = 1000;

// Fills an arena with a mark, and later counts how much of the mark has been overwritten. The mark
// is a NaN in every dtype, so a sound step never writes it.
class Watermark {
 public:
  Watermark(KernelContext& kernels, const Slab& arena)
      : stream_(kernels.stream()),
        arena_(arena),
        window_(kernels.device().allocate(kWindowBytes, Memory::pinned_host)) {
    std::fill_n(window_.get(), kWindowBytes, kMark);
    for (std::int64_t at = 0; at < arena.bytes(); at += kWindowBytes) {
      stream_.copy(arena.data() + at, window_.get(), bytes_at(at), Copy::host_to_device);
    }
    stream_.synchronize();
  }

  // Counts in units of the alignment, to which the arena's slots are rounded too.
  std::int64_t written_bytes() const {
    std::int64_t written = 0;
    for (std::int64_t at = 0; at < arena_.bytes(); at += kWindowBytes) {
      stream_.copy(window_.get(), arena_.data() + at, bytes_at(at), Copy::device_to_host);
      stream_.synchronize();
      for (std::int64_t unit = 0; unit < bytes_at(at); unit += kAlignment) {
        const std::byte* first = window_.get() + unit;
        if (std::count(first, first + kAlignment, kMark) < kAlignment) written += kAlignment;
      }
    }
    return written;
  }

 private:
  static constexpr std::int64_t kWindowBytes = 4 << 20;
  static constexpr std::byte kMark{0xff};

  std::int64_t bytes_at(std::int64_t at) const {
    return std::min(kWindowBytes, arena_.bytes() - at);
  }

  Stream& stream_;
  const Slab& arena_;
  Buffer window_;
};

// A step that skips its update is quicker than a real one, and so must not be timed.
StepRecord take_step(Trainer& trainer) {
  const StepRecord record = trainer.step();
  if (!record.skipped()) return record;
  throw AgreedFailure("the gradient was not finite, so the steps' times would mislead",
                      /*bad_input=*/false);
}

}  // namespace

TimedSteps time_steps(ProcessGroup& group, const PreparedRun& run, const TimingOptions& options) {
  const Plan& plan = run.layout().plan;
  Trainer trainer(group, run);
  TimedSteps timed;

  std::optional<Watermark> watermark;
  if (options.measures_activations) watermark.emplace(run.kernels(), trainer.runner().arena());
  double latest = 0;  // the slowest rank's time, so that all ranks take the same number of steps
  double spent = 0;
  do {
    latest = std::ranges::max(gather(group, take_step(trainer).seconds));
    spent += latest;
    ++timed.warmup_steps;
  } while (options.warmup_steps ? timed.warmup_steps < *options.warmup_steps
                                : spent < options.seconds / 4);
  if (watermark) timed.activation_bytes = gather(group, watermark->written_bytes());

  std::optional<LayerProfiler> profiler;
  if (options.profiles_layers) {
    profiler.emplace(group, run.kernels(), run.model(),
                     LayerProfiler::faithful_size(run.model(), plan.mesh.pipeline));
  }
  const int steps = options.steps.value_or(
      static_cast<int>(std::clamp(std::ceil(options.seconds / latest), kFewestSteps, kMostSteps)));
  StepHistory history(std::min(steps, options.summarized_steps));
  for (int step = 0; step < steps; ++step) {
    if (profiler) profiler->run();
    const StepRecord record = take_step(trainer);
    history.record(trainer.runner().stopwatch());
    timed.seconds.push_back(record.seconds);
    timed.loss = record.loss;
  }

  const std::vector<StepSpans> spans = history.gather(group);
  if (group.rank() == 0) timed.summary = summarize_steps(plan, spans);
  if (profiler) timed.timings = profiler->timings();
  return timed;
}

}  // namespace stagecraft
