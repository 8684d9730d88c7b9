#include "scheduler/simulation/simulate.h"

#include <algorithm>
#include <functional>
#include <map>
#include <queue>
#include <stdexcept>
#include <tuple>

#include "scheduler/lowering/exchange.h"
#include "scheduler/simulation/traffic.h"

namespace stagecraft {
namespace {

using simulation::Delivery;

constexpr double kNotYet = -1;

// One stream of one rank. An instruction first exchanges its messages, and then does its work.
struct Lane {
  std::vector<int> instructions;
  std::size_t done = 0;
  bool busy = false;         // with instructions[done]
  int messages_left = 0;     // of that instruction
  double summed_bytes = 0;   // by that instruction, over all its terms
  double ends = kUnlimited;  // when its work ends, once that has begun
};

struct Rank {
  const Program* program;
  std::map<int, Lane> lanes;   // by stream
  std::vector<double> starts;  // by instruction
  std::vector<double> ends;
  std::queue<int> launches;  // the instructions that must start in order, and have yet to
};

bool communicates(const Instruction& instruction) {
  return instruction.action == Action::sum_totals ||
         (instruction.action == Action::exchange && instruction.stream != kComputeStream);
}

class Simulator {
 public:
  Simulator(const Plan& plan, const Workload& workload, const OptimizerCosts& optimizer,
            const Network& network)
      : plan_(plan),
        workload_(workload),
        optimizer_(optimizer),
        network_(network),
        ranks_(plan.mesh.ranks()),
        traffic_(network, rank_count()) {
    for (int index = 0; index < rank_count(); ++index) {
      Rank& rank = ranks_[index];
      rank.program = &plan.program_of(index);
      const std::vector<Instruction>& instructions = rank.program->instructions;
      rank.starts = rank.ends = std::vector<double>(instructions.size(), kNotYet);
      for (int at = 0; at < std::ssize(instructions); ++at) {
        rank.lanes[instructions[at].stream].instructions.push_back(at);
        if (is_ordered(instructions[at])) rank.launches.push(at);
      }
    }
  }

  StepSpans run() {
    for (int rank = 0; rank < rank_count(); ++rank) start_ready(rank);
    while (!timers_.empty() || traffic_.next_change() < kUnlimited) {
      if (timers_.empty() || traffic_.next_change() < std::get<0>(timers_.top())) {
        now_ = traffic_.next_change();
        for (const Delivery& delivery : traffic_.advance()) deliver(delivery);
        continue;
      }
      const auto [time, rank, stream] = timers_.top();
      timers_.pop();
      now_ = time;
      end_work(rank, stream);
    }
    return spans();
  }

 private:
  using Timer = std::tuple<double, int, int>;  // when, rank and stream

  int rank_count() const { return static_cast<int>(ranks_.size()); }
  Lane& lane_of(int rank, int stream) { return ranks_[rank].lanes.at(stream); }
  const Instruction& current(int rank, const Lane& lane) const {
    return ranks_[rank].program->instructions[lane.instructions[lane.done]];
  }

  bool is_ordered(const Instruction& instruction) const {
    return network_.ordered_launches && communicates(instruction);
  }

  // One launch may release the next on a stream that was already looked at, so this repeats.
  void start_ready(int rank) {
    std::size_t unlaunched = 0;
    do {
      unlaunched = ranks_[rank].launches.size();
      for (auto& [stream, lane] : ranks_[rank].lanes) start_if_ready(rank, lane);
    } while (ranks_[rank].launches.size() < unlaunched);
  }

  void start_if_ready(int rank, Lane& lane) {
    if (lane.busy || lane.done == lane.instructions.size()) return;
    Rank& state = ranks_[rank];
    const int index = lane.instructions[lane.done];
    const Instruction& instruction = current(rank, lane);
    const auto ended = [&](int earlier) { return state.ends[earlier] != kNotYet; };
    if (!std::ranges::all_of(instruction.waits, ended)) return;
    if (is_ordered(instruction)) {
      if (state.launches.front() != index) return;
      state.launches.pop();
    }
    lane.busy = true;
    state.starts[index] = now_;
    if (instruction.action == Action::sum_totals) return join_totals();
    lane.summed_bytes = 0;
    if (instruction.action == Action::exchange) post(rank, lane, instruction);
    if (lane.messages_left == 0) begin_work(rank, instruction.stream);
  }

  // An exchange's messages to one peer travel as one, and so do those from it. They leave when the
  // later of the two ranks reaches the exchange.
  void post(int rank, Lane& lane, const Instruction& instruction) {
    const Exchange exchange = exchange_of(plan_, rank, instruction);
    lane.summed_bytes = static_cast<double>(exchange.term_bytes * std::ssize(exchange.terms));
    std::map<std::pair<int, bool>, double> bytes;  // by peer, and whether they come from it
    for (const Exchange::Message& message : exchange.messages)
      bytes[{message.peer, !message.sends}] += static_cast<double>(message.bytes);
    lane.messages_left = static_cast<int>(bytes.size());
    for (const auto& [key, total] : bytes) {
      const auto [peer, incoming] = key;
      const Lane& theirs = lane_of(peer, instruction.stream);
      if (!theirs.busy || current(peer, theirs).position != instruction.position) continue;
      traffic_.send({incoming ? peer : rank, incoming ? rank : peer, instruction.stream, total},
                    now_);
    }
  }

  void deliver(const Delivery& delivery) {
    delay_compute(delivery.from, network_.compute_per_message);
    delay_compute(delivery.to,
                  network_.compute_per_message + network_.compute_per_byte * delivery.bytes);
    for (const int rank : {delivery.from, delivery.to}) {
      if (--lane_of(rank, delivery.stream).messages_left == 0) begin_work(rank, delivery.stream);
    }
  }

  // The totals are few, so they go by recursive doubling, when all other traffic has ended.
  void join_totals() {
    if (++at_totals_ < rank_count()) return;
    const double bytes =
        kFp32Bytes * (plan_.norm_tiles + plan_.microbatches * plan_.mesh.pipelines());
    double ends = now_;
    for (int distance = 1; distance < rank_count(); distance *= 2) {
      ends += network_.between(0, std::min(2 * distance, rank_count()) - 1).seconds(bytes);
    }
    for (int rank = 0; rank < rank_count(); ++rank) set_timer(rank, kReductionStream, ends);
  }

  void begin_work(int rank, int stream) {
    const Instruction& instruction = current(rank, lane_of(rank, stream));
    const double seconds = work_seconds(rank, instruction);
    if (!instruction.extents.empty()) {
      delay_compute(rank, channel_of(instruction).compute_per_byte * instruction.copied_bytes());
    }
    if (communicates(instruction)) delay_compute(rank, seconds);
    set_timer(rank, stream, now_ + seconds);
  }

  double work_seconds(int rank, const Instruction& instruction) {
    const auto elements = [&] { return optimizer_elements(plan_, workload_, rank, instruction); };
    switch (instruction.action) {
      case Action::exchange:
        return optimizer_.reduce * (lane_of(rank, instruction.stream).summed_bytes / kFp32Bytes);
      case Action::store: return channel_of(instruction).store_seconds(instruction.copied_bytes());
      case Action::load: return channel_of(instruction).load_seconds(instruction.copied_bytes());
      case Action::begin:
      case Action::clear: return optimizer_.clear * elements();
      case Action::speculative_update:
      case Action::update: return optimizer_.update * elements();
      default: return kernel_seconds(workload_, instruction);
    }
  }

  const TierChannel& channel_of(const Instruction& copy) const {
    return *std::ranges::find(plan_.channels, copy.stream,
                              [](const TierChannel& channel) { return stream_of(channel.tier); });
  }

  void set_timer(int rank, int stream, double time) {
    lane_of(rank, stream).ends = time;
    timers_.emplace(time, rank, stream);
  }

  // This changes nothing on an idle stream, whose end is infinite.
  void delay_compute(int rank, double seconds) { lane_of(rank, kComputeStream).ends += seconds; }

  void end_work(int rank, int stream) {
    Lane& lane = lane_of(rank, stream);
    if (lane.ends > now_) return set_timer(rank, stream, lane.ends);  // it was delayed
    ranks_[rank].ends[lane.instructions[lane.done++]] = now_;
    lane.busy = false;
    lane.ends = kUnlimited;
    start_ready(rank);
  }

  StepSpans spans() const {
    StepSpans step;
    for (const Rank& rank : ranks_) {
      if (std::ranges::count(rank.ends, kNotYet) > 0) {
        throw std::logic_error("the simulator was given a plan that deadlocks");
      }
      for (Span& span : step.emplace_back(spans_of(*rank.program, Timed::all_streams))) {
        span.start = rank.starts[span.first];
        span.end = rank.ends[span.last];
      }
    }
    return step;
  }

  const Plan& plan_;
  const Workload& workload_;
  const OptimizerCosts& optimizer_;
  const Network& network_;
  std::vector<Rank> ranks_;
  simulation::Traffic traffic_;
  std::priority_queue<Timer, std::vector<Timer>, std::greater<>> timers_;
  double now_ = 0;
  int at_totals_ = 0;
};

}  // namespace

StepSpans simulate(const Plan& plan, const Workload& workload, const OptimizerCosts& optimizer,
                   const Network& network) {
  if (plan.purpose != Purpose::train) throw std::logic_error("only training steps are simulated");
  return Simulator(plan, workload, optimizer, network).run();
}

double optimizer_elements(const Plan& plan, const Workload& workload, int rank,
                          const Instruction& instruction) {
  const Action action = instruction.action;
  if (action == Action::clear || (action == Action::begin && instruction.phase == Phase::body)) {
    return static_cast<double>(memory_of(plan, workload, rank).gradients) / kFp32Bytes;
  }
  const bool reduces = instruction.reduces_gradients();
  if (!reduces && action != Action::speculative_update && action != Action::update) return 0;
  const Sharding& sharding = plan.sharding_of(instruction.bucket, rank);
  const std::int64_t terms = reduces ? std::ssize(sharding.holders) : 1;
  return static_cast<double>(sharding.shard_of(rank)->count * terms);
}

}  // namespace stagecraft
