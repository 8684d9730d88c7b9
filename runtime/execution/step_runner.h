#pragma once

#include <array>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "runtime/execution/executor.h"
#include "runtime/execution/kernel_context.h"
#include "runtime/execution/scheduler_thread.h"
#include "runtime/planning/layout.h"

namespace stagecraft {

BatchShape batch_shape_of(const Model& model, const Plan& plan);

// What a rank's StepRunner will allocate on its device, the ops' workspace aside.
std::int64_t planned_bytes(const Model& model, const Layout& layout, int rank);

// Under post-validation: whether a step makes a speculative update, and so lets the next step begin
// before its gradient norm is known.
enum class Speculate : std::uint8_t { no, yes };

// One rank's part in running a layout: its memory, streams, communicators and scheduler thread. All
// ranks of the group construct it together and run the same steps. The kernels, model, layout and
// drives must outlive it.
class StepRunner {
 public:
  StepRunner(ProcessGroup& group, KernelContext& kernels, const Model& model, const Layout& layout,
             const WeightSource& weights, Timed timed = Timed::compute_stream,
             const Drives* drives = nullptr);
  ~StepRunner();

  // Between steps, and on all ranks: goes on with another layout of the same placement and split,
  // which fits the memory that the first has taken.
  void switch_to(ProcessGroup& group, const Layout& layout);

  // These return at once. The batch must stay untouched until `finish`.
  void start_training(const Batch& batch, const AdamWSettings& settings, std::int64_t update,
                      Speculate speculate = Speculate::no);
  void start_evaluation(const Batch& batch);
  // Blocks until the scheduler thread has enqueued all that it can of the step.
  void await_enqueued() { scheduler_.finish(); }
  // Blocks until the step has ended on this rank. Its totals are the same on every rank. A step
  // that speculates starts the next one's prefix on `next`, which must then be that step's batch.
  StepTotals finish(const Batch* next = nullptr);
  // Whether the step that has just ended speculated rightly, so that the next has its prefix done.
  bool is_ahead() const { return ahead_; }

  // From any thread: where the device has got to, if a step is in flight.
  std::optional<Activity> activity() const;

  // The times of the latest training step.
  Stopwatch& stopwatch() { return training_[turn_]->stopwatch(); }
  const ParameterStore& parameters() const { return *store_; }
  const Slab& arena() const { return *arena_; }
  std::int64_t allocated_bytes() const;

 private:
  // What the scheduler thread is to enqueue.
  struct PhaseRange {
    Executor* executor = nullptr;
    Phase first = Phase::prefix;
    Phase last = Phase::commit;
  };

  void allocate(const Model& model, const Layout& layout, int rank, const Drives* drives);
  RankResources resources(const Model& model, const Layout& layout, int rank);
  void bind_training(const Plan& plan, int rank);
  void start(const PhaseRange& phases);
  void check_norm(const Batch* next);
  void drain();

  KernelContext& kernels_;
  std::optional<Slab> arena_;
  std::optional<ParameterStore> store_;
  std::optional<StepBuffers> buffers_;
  std::optional<HostPool> host_;
  std::optional<DiskQueue> disk_;
  std::map<int, std::unique_ptr<Stream>> side_streams_;
  std::vector<std::unique_ptr<Ops>> side_ops_;  // for the streams that sum
  std::unique_ptr<Transport> transport_;
  std::optional<RankResources> resources_;
  Timed timed_;
  mutable std::mutex rebinding_;  // keeps `activity` off executors that are being replaced
  // Under post-validation two steps are in flight at once, each with its own events.
  std::array<std::optional<Executor>, 2> training_;
  std::atomic<int> turn_ = 0;
  bool ahead_ = false;
  std::optional<Executor> evaluation_;

  PhaseRange phases_;
  StepInput input_;
  SchedulerThread scheduler_;
};

}  // namespace stagecraft
