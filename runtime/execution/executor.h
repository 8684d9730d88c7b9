#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <vector>

#include "comm/transport.h"
#include "runtime/execution/optimizer.h"
#include "runtime/execution/step_buffers.h"
#include "runtime/execution/stopwatch.h"
#include "runtime/faults/diagnosis.h"
#include "runtime/offload/disk_queue.h"
#include "runtime/offload/host_pool.h"

namespace stagecraft {

// What a rank's programs run on and with. All of it outlives them.
struct RankResources {
  const Model& model;
  Recompute recompute;
  Device& device;
  std::map<int, Stream*> streams;  // by the plan's numbers
  Ops& compute_ops;
  Ops& reduction_ops;
  Transport* transport;  // null in a job of one rank
  const ParameterStore& store;
  const Optimizer& optimizer;
  const StepBuffers& buffers;
  std::byte* arena;
  const HostPool* host;  // these two are null where nothing goes there
  DiskQueue* disk;
};

struct StepInput {
  const Batch* batch = nullptr;
  AdamWSettings settings;
  std::int64_t update = 1;  // how many updates there will have been, with this one
  // Under post-validation: whether the body guesses the next weights, and whether that was right.
  bool guesses = false;
  bool guess_stands = false;
};

// Enqueues one rank's program, and knows no schedule by name. Addresses and events are settled at
// construction, so a step allocates nothing. It never waits for the device, only for the disk.
class Executor {
 public:
  Executor(const Plan& plan, int rank, RankResources resources, Timed timed);

  void enqueue(Phase phase, const StepInput& input);
  // From any thread: where the device has got to, if a step is in flight.
  std::optional<Activity> activity() const;
  Stopwatch& stopwatch() { return stopwatch_; }

 private:
  struct Binding {
    Stream* stream = nullptr;      // null for a job of the disk's
    std::unique_ptr<Event> done;   // if another stream waits for the instruction
    std::vector<Tensor> operands;  // of a layer's step
    Message message = {};          // of a transfer
    std::unique_ptr<DiskQueue::Job> job;
  };

  Binding bind(const Instruction& instruction) const;
  void wait_for(int earlier, Stream& stream);
  void enqueue(const Instruction& instruction, const Binding& binding,
               const StepInput& input) const;
  LayerCall layer_call(const Instruction& instruction, const Binding& binding) const;
  void exchange(const Instruction& instruction, std::span<const Message> messages,
                Stream& stream) const;

  const Plan& plan_;
  const Program& program_;
  int replica_;
  RankResources resources_;
  std::vector<Binding> bindings_;  // by instruction
  Stopwatch stopwatch_;
  std::atomic<int> awaited_job_ = -1;  // an instruction
};

}  // namespace stagecraft
