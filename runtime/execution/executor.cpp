#include "runtime/execution/executor.h"

#include <fmt/core.h>

#include <algorithm>

namespace stagecraft {

Executor::Executor(const Plan& plan, int rank, RankResources resources, Timed timed)
    : plan_(plan),
      program_(plan.program_of(rank)),
      replica_(rank / plan.mesh.pipeline),
      resources_(std::move(resources)),
      stopwatch_(resources_.device, program_, timed) {
  bindings_.reserve(program_.instructions.size());
  for (int index = 0; index < std::ssize(program_.instructions); ++index) {
    const Binding& binding = bindings_.emplace_back(bind(program_.instructions[index]));
    if (!binding.job) continue;
    const DiskQueue::Interval& interval = binding.job->interval();
    stopwatch_.time_on_host(index, interval.start, interval.end);
  }
}

Executor::Binding Executor::bind(const Instruction& instruction) const {
  Binding binding{.stream = resources_.streams.at(instruction.stream)};
  if (instruction.stream == kDiskStream) {
    binding.job =
        std::make_unique<DiskQueue::Job>(resources_.disk->prepare(instruction, resources_.arena));
    for (const int earlier : instruction.waits) binding.job->wait_for(*bindings_[earlier].done);
    return binding;
  }
  if (instruction.awaited) binding.done = resources_.device.make_event(Timing::off);
  if (instruction.stream == kHostStream) return binding;

  const Tensor residual = resources_.model.residual();
  if (instruction.peer >= 0) {
    binding.message = {.direction = instruction.action == Action::send
                                        ? Message::Direction::send
                                        : Message::Direction::receive,
                       .peer = replica_ * plan_.mesh.pipeline + instruction.peer,
                       .data = resources_.arena + instruction.operands[0],
                       .bytes = residual.bytes()};
    return binding;
  }
  for (std::size_t index = 0; index < instruction.operands.size(); ++index) {
    Tensor& operand = binding.operands.emplace_back();
    if (instruction.operands[index] == kAbsent) continue;
    const std::vector<TensorSpec>& specs = resources_.model.layer(instruction.layer).tensors();
    operand = index < kFirstTensor ? residual : specs[index - kFirstTensor].shape;
    operand.data = resources_.arena + instruction.operands[index];
  }
  return binding;
}

void Executor::enqueue(Phase phase, const StepInput& input) {
  for (const Instruction& instruction :
       std::ranges::equal_range(program_.instructions, phase, {}, &Instruction::phase)) {
    const int index = static_cast<int>(&instruction - program_.instructions.data());
    const Binding& binding = bindings_[index];
    if (binding.job) {
      resources_.disk->enqueue(*binding.job);
      continue;
    }
    Stream& stream = *binding.stream;
    for (const int earlier : instruction.waits) wait_for(earlier, stream);
    stopwatch_.before(index, stream);
    enqueue(instruction, binding, input);
    stopwatch_.after(index, stream);
    if (binding.done) stream.record(*binding.done);
  }
}

// All that is earlier in the global order has been issued, so it can end while this thread sleeps.
void Executor::wait_for(int earlier, Stream& stream) {
  const Binding& binding = bindings_[earlier];
  if (!binding.job) return stream.wait(*binding.done);
  awaited_job_ = earlier;
  resources_.disk->await(*binding.job);
  awaited_job_ = -1;
}

std::optional<Activity> Executor::activity() const {
  resources_.device.attach_thread();
  const std::optional<Stopwatch::Position> position = stopwatch_.position();
  if (!position) return std::nullopt;
  const Instruction& next = program_.instructions[position->instruction];
  if (const int job = awaited_job_; job >= 0 && position->started) {
    return Activity{fmt::format("computing {} or waiting for the disk to do {}", label_of(next),
                                label_of(program_.instructions[job])),
                    false, position->spans_passed};
  }
  if (position->started || next.waits.empty()) {
    return Activity{"computing " + label_of(next), false, position->spans_passed};
  }
  std::string what = "waiting to start " + label_of(next);
  for (const int earlier : next.waits) {
    const Instruction& awaited = program_.instructions[earlier];
    what += (earlier == next.waits[0] ? ", for " : " and ") + label_of(awaited);
    if (awaited.peer < 0) continue;
    what += awaited.action == Action::send ? " to rank " : " from rank ";
    what += std::to_string(bindings_[earlier].message.peer);
  }
  return Activity{what, true, position->spans_passed};
}

void Executor::enqueue(const Instruction& instruction, const Binding& binding,
                       const StepInput& input) const {
  Stream& stream = *binding.stream;
  Ops& ops =
      instruction.stream == kComputeStream ? resources_.compute_ops : resources_.reduction_ops;
  const StepBuffers& buffers = resources_.buffers;
  const Optimizer& optimizer = resources_.optimizer;
  const auto run_layer = [&](void (Layer::*pass)(const LayerCall&) const) {
    (resources_.model.layer(instruction.layer).*pass)(layer_call(instruction, binding));
  };

  switch (instruction.action) {
    case Action::begin:
      buffers.upload(*input.batch, stream);
      if (instruction.phase == Phase::prefix) return;
      [[fallthrough]];
    case Action::clear:
      buffers.clear(stream);
      if (plan_.purpose == Purpose::train) resources_.store.clear_gradients(stream);
      return;
    case Action::recompute:
      return resources_.model.layer(instruction.layer)
          .recompute(layer_call(instruction, binding), resources_.recompute);
    case Action::forward: return run_layer(&Layer::forward);
    case Action::backward_input: return run_layer(&Layer::backward_input);
    case Action::backward_weight: return run_layer(&Layer::backward_weight);
    case Action::evaluate: return run_layer(&Layer::evaluate);
    case Action::send:
    case Action::receive: return exchange(instruction, {&binding.message, 1}, stream);
    case Action::store:
    case Action::load: return resources_.host->enqueue(instruction, resources_.arena, stream);
    case Action::reduce:
      exchange(instruction, optimizer.gradient_messages(instruction.bucket), stream);
      return optimizer.reduce(instruction.bucket, buffers.squares(), ops);
    case Action::sum_totals:
      if (resources_.transport == nullptr) return;
      return resources_.transport->sum(instruction.stream, buffers.totals(), stream);
    case Action::publish: return buffers.publish(ops, stream);
    case Action::guess:
      if (input.guesses)
        optimizer.update(instruction.bucket, input.settings, input.update, {}, ops);
      return;
    case Action::update:
      return optimizer.update(instruction.bucket, input.settings, input.update,
                              buffers.squared_norm(), ops);
    case Action::share:
      if (plan_.sync == OptimizerSync::post_validate &&
          (instruction.phase == Phase::body ? !input.guesses : input.guess_stands)) {
        return;  // the weights have not changed
      }
      return exchange(instruction, optimizer.weight_messages(instruction.bucket), stream);
    case Action::finish: return;
  }
}

LayerCall Executor::layer_call(const Instruction& instruction, const Binding& binding) const {
  const std::span<const Tensor> operands = binding.operands;
  return {.ops = resources_.compute_ops,
          .stream = *binding.stream,
          .x = operands[kX],
          .y = operands[kY],
          .d_x = operands[kDX],
          .d_y = operands[kDY],
          .tensors = operands.subspan(kFirstTensor),
          .buckets = resources_.store.held_by(instruction.layer),
          .batch = resources_.buffers.microbatch(instruction.op.microbatch)};
}

void Executor::exchange(const Instruction& instruction, std::span<const Message> messages,
                        Stream& stream) const {
  if (messages.empty()) return;
  resources_.transport->exchange(instruction.stream, messages, stream);
}

}  // namespace stagecraft
