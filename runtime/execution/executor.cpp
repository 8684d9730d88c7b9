#include "runtime/execution/executor.h"

#include <fmt/core.h>

#include <algorithm>

namespace stagecraft {

Executor::Executor(const Plan& plan, int rank, RankResources resources, Timed timed)
    : plan_(plan),
      program_(plan.program_of(rank)),
      rank_(rank),
      resources_(std::move(resources)),
      stopwatch_(resources_.device, program_, timed) {
  bindings_.reserve(program_.instructions.size());
  for (int index = 0; index < std::ssize(program_.instructions); ++index) {
    const Binding& binding = bindings_.emplace_back(bind(program_.instructions[index]));
    if (binding.job) stopwatch_.time_on_host(index, binding.job->interval);
  }
}

Executor::Binding Executor::bind(const Instruction& instruction) const {
  Binding binding{.stream = resources_.streams.at(instruction.stream)};
  if (instruction.stream == kDiskStream) {
    binding.job =
        std::make_unique<DiskQueue::Job>(resources_.disk->prepare(instruction, resources_.arena));
    for (const int earlier : instruction.waits)
      binding.job->waits.push_back(bindings_[earlier].done.get());
    return binding;
  }
  if (instruction.awaited) binding.done = resources_.device.make_event(Timing::off);
  if (const auto ops = resources_.ops.find(instruction.stream); ops != resources_.ops.end())
    binding.ops = ops->second;
  if (instruction.action == Action::exchange) binding.exchange = bind_exchange(instruction);
  if (instruction.column < 0) return binding;

  const std::vector<TensorSpec>& specs = resources_.model.layer(instruction.layer).tensors();
  binding.operands.resize(specs.size());
  for (std::size_t index = 0; index < specs.size(); ++index) {
    if (instruction.operands[index] == kAbsent) continue;
    binding.operands[index] = specs[index].shape;
    binding.operands[index].data = resources_.arena + instruction.operands[index];
  }
  return binding;
}

BoundExchange Executor::bind_exchange(const Instruction& instruction) const {
  const auto resolve = [&](const Exchange::Address& address) {
    using Space = Exchange::Space;
    if (address.space == Space::arena) return resources_.arena + address.offset;
    if (address.space == Space::staging) return resources_.store.staging() + address.offset;
    const ParameterStore::State& state = resources_.store.bucket(instruction.bucket);
    const Tensor& whole =
        address.space == Space::weights ? state.weights : state.gradients.at(address.layer);
    return whole.as<std::byte>() + address.offset;
  };
  return {exchange_of(plan_, rank_, instruction), resolve};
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
    what += awaited.collective == Collective::send ? " to rank " : " from rank ";
    what += std::to_string(plan_.mesh.peer(rank_, Axis::pipeline, awaited.peer));
  }
  return Activity{what, true, position->spans_passed};
}

void Executor::enqueue(const Instruction& instruction, const Binding& binding,
                       const StepInput& input) const {
  Stream& stream = *binding.stream;
  const StepBuffers& buffers = resources_.buffers;
  const auto update = [&](const Tensor& squared_norm) {
    update_shard(resources_.store.bucket(instruction.bucket), input.settings, input.update,
                 squared_norm, *binding.ops);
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
    case Action::forward:
    case Action::recompute:
    case Action::backward_input:
    case Action::backward_weight:
    case Action::evaluate:
      return resources_.model.layer(instruction.layer)
          .run(instruction.segments,
               {.ops = *binding.ops,
                .stream = stream,
                .tensors = binding.operands,
                .buckets = resources_.store.held_by(instruction.layer),
                .batch = buffers.microbatch(instruction.op.microbatch),
                .recomputing = instruction.action == Action::recompute ? resources_.recompute
                                                                       : Recompute::none});
    case Action::exchange: return enqueue_exchange(instruction, binding, input);
    case Action::store:
    case Action::load: return resources_.host->enqueue(instruction, resources_.arena, stream);
    case Action::sum_totals:
      if (resources_.transport == nullptr) return;
      return resources_.transport->sum(instruction.stream, buffers.totals(), stream);
    case Action::take_norm: return buffers.take_norm(*binding.ops, stream);
    case Action::speculative_update:
      if (input.speculates) update({});
      return;
    case Action::update: return update(buffers.squared_norm());
    case Action::finish: return;
  }
}

void Executor::enqueue_exchange(const Instruction& instruction, const Binding& binding,
                                const StepInput& input) const {
  // Under post-validation, weights are gathered only after an update that changed them.
  const bool gathers_weights = instruction.bucket >= 0 && !instruction.reduces_gradients();
  if (gathers_weights && plan_.sync == OptimizerSync::post_validate &&
      (instruction.phase == Phase::body ? !input.speculates : input.speculation_held)) {
    return;
  }
  binding.exchange.enqueue(resources_.transport, instruction.stream, *binding.stream, binding.ops);
  if (!instruction.reduces_gradients()) return;
  square_gradient(resources_.store.bucket(instruction.bucket), resources_.buffers.squares(),
                  *binding.ops);
}

}  // namespace stagecraft
