#include "tests/scheduler/program_checks.h"

#include <map>
#include <set>
#include <unordered_map>
#include <utility>

#include "scheduler/timing/spans.h"

namespace stagecraft {
namespace {

class MemoryChecker {
 public:
  MemoryChecker(const Plan& plan, const Workload& workload, int rank)
      : plan_(plan), workload_(workload), program_(plan.programs[rank]) {
    const RankMemory memory = memory_of(plan, workload, rank);
    arena_bytes_ = memory.activations + memory.overhang;
    for (const OffloadedState& lodging : program_.offloaded_states) {
      for (std::int64_t unit = 0; unit < lodging.bytes; unit += kUnit) {
        EXPECT_TRUE(
            cells_.emplace(lodging.offset + unit, Cell{{state_of(lodging.bucket), unit}}).second);
      }
    }
  }

  void run() {
    for (const Instruction& step : program_.instructions) {
      follow_clocks(step);
      if (step.peer >= 0) check_transfer(step);
      if (step.column >= 0) check_layer(step);
      if (!step.extents.empty()) check_copy(step);
      if (const OffloadedState* lodging = program_.offloaded_state_of(step.bucket);
          lodging && step.action == Action::update) {
        access(lodging->offset, lodging->bytes, state_of(step.bucket), false);
      }
      ++index_;
    }
  }

 private:
  using Clock = std::map<int, int>;  // by stream: all instructions before this one have ended
  using Name = std::array<int, 3>;   // microbatch, layer and operand
  using Content = std::pair<Name, std::int64_t>;  // and where in that tensor
  static constexpr std::int64_t kUnit = 256;

  struct Cell {
    Content content = {{-1, -1, -1}, 0};
    int user = -1;
  };

  static Name state_of(int bucket) { return {-1, bucket, 0}; }

  static Name name_of(const Instruction& step, int operand) {
    if (operand == kY) return {step.op.microbatch, step.layer + 1, kX};
    if (operand == kDX) return {step.op.microbatch, step.layer - 1, kDY};
    return {step.op.microbatch, step.layer, operand};
  }

  void follow_clocks(const Instruction& step) {
    Clock& clock = clocks_[step.stream];
    for (const int earlier : step.waits) {
      ASSERT_LT(earlier, index_);
      ASSERT_TRUE(program_.instructions[earlier].awaited);
      for (const auto& [stream, seen] : after_[earlier])
        clock[stream] = std::max(clock[stream], seen);
    }
    clock[step.stream] = index_ + 1;
    after_.push_back(clock);
    if (index_ > 0) {
      EXPECT_GE(step.phase, program_.instructions[index_ - 1].phase);
    }
    if (step.phase == Phase::prefix) {
      EXPECT_GT(clock[kComputeStream], 0) << "it may run into the step before";
      EXPECT_TRUE(step.column < 0 || step.action == Action::forward);
    }
    if (step.action != Action::finish && index_ + 1 < std::ssize(program_.instructions)) return;
    for (const auto& [stream, own] : clocks_) {
      EXPECT_EQ(clock[stream], own.at(stream)) << "the step ends before stream " << stream;
    }
  }

  void check_transfer(const Instruction& step) {
    access(step.operands[0], kResidual, name_of(step, step.op.kind == OpKind::F ? kY : kDX),
           step.action == Action::receive);
  }

  void check_layer(const Instruction& step) {
    std::set<std::int64_t> offsets;
    for (int operand = 0; operand < std::ssize(step.operands); ++operand) {
      const std::int64_t offset = step.operands[operand];
      if (offset == kAbsent) continue;
      EXPECT_TRUE(offsets.insert(offset).second);
      const Workload::Tensor tensor =
          operand < kFirstTensor ? Workload::Tensor{kResidual, operand == kDX ? Pass::B : Pass::F}
                                 : workload_.layers[step.layer].tensors[operand - kFirstTensor];
      const bool writes = plan_.purpose == Purpose::evaluate || step.action == Action::forward
                              ? operand != kX
                          : step.action == Action::recompute
                              ? tensor.remade
                              : step.action == Action::backward_input && tensor.first == Pass::B;
      access(offset, tensor.bytes, name_of(step, operand), writes);
    }
  }

  void check_copy(const Instruction& step) {
    const Tier tier = step.stream == kHostStream ? Tier::host : Tier::ssd;
    ASSERT_EQ(step.operands.size(), step.extents.size());
    for (std::size_t index = 0; index < step.extents.size(); ++index) {
      const auto [place, bytes] = step.extents[index];
      ASSERT_LE(place + bytes, program_.tier_bytes[static_cast<int>(tier)]);
      ASSERT_TRUE(tier == Tier::host || (place | bytes | step.operands[index]) % kPageBytes == 0);
      for (std::int64_t unit = 0; unit < bytes; unit += kUnit) {
        Content& here = use(step.operands[index] + unit).content;
        Content& there = tiers_[{tier, place + unit}];
        if (step.action == Action::store) there = std::exchange(here, Cell().content);
        if (step.action == Action::load) here = there;
      }
    }
  }

  void access(std::int64_t offset, std::int64_t bytes, const Name& name, bool writes) {
    for (std::int64_t unit = 0; unit < bytes; unit += kUnit) {
      Content& content = use(offset + unit).content;
      if (writes) content = {name, unit};
      ASSERT_TRUE(content == Content(name, unit))
          << "instruction " << index_ << " reads the wrong tensor";
    }
  }

  Cell& use(std::int64_t offset) {
    Cell& cell = cells_[offset];
    const bool ordered =
        cell.user < 0 || after_.back()[program_.instructions[cell.user].stream] > cell.user;
    if (!ordered || offset + kUnit > arena_bytes_)
      ADD_FAILURE() << "a race or an overrun at " << index_;
    cell.user = index_;
    return cell;
  }

  const Plan& plan_;
  const Workload& workload_;
  const Program& program_;
  std::int64_t arena_bytes_;
  int index_ = 0;
  std::map<int, Clock> clocks_;
  std::vector<Clock> after_;
  std::unordered_map<std::int64_t, Cell> cells_;
  std::map<std::pair<Tier, std::int64_t>, Content> tiers_;
};

}  // namespace

Workload workload_with(int layers, std::uint64_t seed, int remade) {
  Workload workload{.residual_bytes = kResidual, .hop_seconds = 0.3 * (seed % 4), .block_size = 16};
  for (int layer = 0; layer < layers; ++layer) {
    const double cost = (seed + 7 * layer) % 3;  // zero too
    workload.layers.push_back({.tensors = {{3 * kResidual, Pass::F, Pass::B, remade > 0},
                                           {kResidual, Pass::F, Pass::W, remade > 1},
                                           {kResidual, Pass::B, Pass::B},
                                           {3 * kResidual, Pass::B, Pass::W}},
                               .buckets = {layer},
                               .seconds = {cost, 2 * cost, 1},
                               .recompute_seconds = remade * cost / 2});
    workload.bucket_sizes.push_back(40);
  }
  workload.layers.front().buckets.push_back(layers);
  workload.layers.back().buckets.push_back(layers);
  workload.bucket_sizes.push_back(100);
  return workload;
}

testing::AssertionResult completes_in_single_file(const Plan& plan) {
  std::map<int, std::set<int>> ranks_at;
  std::vector<std::vector<const Instruction*>> queues(plan.programs.size());
  for (int rank = 0; rank < plan.mesh.pipeline; ++rank) {
    for (const Instruction& step : plan.programs[rank].instructions) {
      if (!step.extents.empty()) continue;  // a copy needs nobody else
      ranks_at[step.position].insert(rank);
      queues[rank].push_back(&step);
    }
  }
  std::vector<std::size_t> next(plan.programs.size());
  const auto head = [&](int rank) { return *queues[rank].at(next[rank]); };
  for (const auto& [position, ranks] : ranks_at) {
    for (const int rank : ranks) {
      const Instruction own = head(rank);
      if (own.position != position)
        return testing::AssertionFailure() << "rank " << rank << " is stuck";
      if (own.peer < 0) continue;
      const Instruction other = head(own.peer);
      if (other.peer != rank || other.action == own.action || other.stream != own.stream ||
          other.op != own.op) {
        return testing::AssertionFailure() << label_of(own) << " meets " << label_of(other);
      }
    }
    for (const int rank : ranks) ++next[rank];
  }
  return testing::AssertionSuccess();
}

void check_memory(const Plan& plan, const Workload& workload) {
  for (int rank = 0; rank < plan.mesh.pipeline; ++rank) MemoryChecker(plan, workload, rank).run();
}

}  // namespace stagecraft
