#include "launch/commands/compare/measure.h"

#include <algorithm>

#include "comm/gather.h"
#include "runtime/profile/layer_profiler.h"
#include "runtime/profile/step_history.h"
#include "runtime/training/trainer.h"

namespace stagecraft::compare {
namespace {

// Fills an arena with a mark, and later finds how much of it has been written over. The mark is a
// NaN in every type, and so is no result of a sound step.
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

  // In whole units of the alignment, as slots are.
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

}  // namespace

Measurement measure(ProcessGroup& group, const PreparedRun& job, int steps, Rehearse rehearse) {
  const Plan& plan = job.layout().plan;
  Trainer trainer(group, job);

  const Watermark watermark(job.kernels(), trainer.runner().arena());
  trainer.step();
  Measurement result{.activations = gather(group, watermark.written_bytes())};
  result.activations.resize(plan.mesh.pipeline);

  std::optional<LayerProfiler> profiler;
  if (rehearse == Rehearse::between_steps) {
    profiler.emplace(group, job.kernels(), job.model(),
                     LayerProfiler::faithful_size(job.model(), plan.mesh.pipeline));
  }
  StepHistory history(steps);
  while (!trainer.done()) {
    if (profiler) profiler->run();
    trainer.step();
    history.record(trainer.runner().stopwatch());
  }
  const std::vector<StepSpans> spans = history.gather(group);
  if (group.rank() == 0) result.summary = summarize_steps(plan, spans);
  if (profiler) result.timings = profiler->timings();
  return result;
}

}  // namespace stagecraft::compare
