#include "runtime/profile/layer_profiler.h"

#include <algorithm>
#include <chrono>
#include <map>

#include "comm/gather.h"
#include "runtime/data/loader.h"
#include "runtime/profile/layer_times.h"
#include "runtime/training/batch_size.h"
#include "scheduler/simulation/simulate.h"
#include "scheduler/timing/statistics.h"

namespace stagecraft {
namespace {

constexpr int kKinds = kLayerKindNames.size();

ModelConfig with_blocks(ModelConfig config, std::int64_t blocks) {
  config.blocks = blocks;
  return config;
}

// A stage for each layer, so that each op is one pass of one layer. As in a pipeline, a forward
// runs ahead. Schedules take a W right after its B or put it off, so the microbatches take turns.
Table table_of_passes(int layers, int microbatches) {
  std::vector<Op> row;
  const auto add_forward = [&](int microbatch) {
    for (int layer = 0; layer < layers; ++layer) row.push_back({layer, microbatch, OpKind::F});
  };
  const auto add_backward = [&](int microbatch, std::initializer_list<OpKind> kinds) {
    for (int layer = layers - 1; layer >= 0; --layer) {
      for (const OpKind kind : kinds) row.push_back({layer, microbatch, kind});
    }
  };
  add_forward(0);
  for (int microbatch = 0; microbatch < microbatches; ++microbatch) {
    if (microbatch + 1 < microbatches) add_forward(microbatch + 1);
    if (microbatch % 2 == 0) {
      add_backward(microbatch, {OpKind::B, OpKind::W});
    } else {
      add_backward(microbatch, {OpKind::B});
      add_backward(microbatch, {OpKind::W});
    }
  }
  return {.stages = layers, .microbatches = microbatches, .rows = {row}};
}

// The seconds that some units of work took.
struct Tally {
  double seconds = 0;
  double units = 0;
  double each() const { return units > 0 ? seconds / units : 0; }
};

Timings medians(const std::vector<Timings>& runs) {
  const auto median_of = [&](const auto& figure) {
    std::vector<double> values(runs.size());
    std::ranges::transform(runs, values.begin(), figure);
    return median(values);
  };
  Timings result;
  for (int kind = 0; kind < kKinds; ++kind) {
    for (int pass = 0; pass < 3; ++pass)
      result.layers[kind][pass] = median_of([&](auto& run) { return run.layers[kind][pass]; });
  }
  for (auto cost : {&OptimizerCosts::clear, &OptimizerCosts::reduce, &OptimizerCosts::update})
    result.optimizer.*cost = median_of([&](auto& run) { return run.optimizer.*cost; });
  return result;
}

}  // namespace

LayerProfiler::Size LayerProfiler::faithful_size(const Model& model, int ranks) {
  constexpr std::int64_t kWeightsBeyondAnyCache = 32 << 20;
  const ModelConfig& config = model.config();
  return {.blocks = std::min(ceil_div(config.blocks, ranks),
                             ceil_div(kWeightsBeyondAnyCache, block_weights(config))),
          .microbatches = 4};
}

LayerProfiler::LayerProfiler(ProcessGroup& group, KernelContext& kernels, const Model& model,
                             Size size)
    : group_(group),
      model_(with_blocks(model.config(), size.blocks), model.shape()),
      layout_(make_layout(model_,
                          {.table = table_of_passes(model_.layer_count(), size.microbatches)},
                          typical_timings(model_, kernels.device().info().kind))) {
  require_memory(group, kernels.compute(), planned_bytes(model_, layout_, 0));
  group.agree([&] {
    const BatchShape shape = batch_shape_of(model_, layout_.plan);
    Loader::for_training(Corpus::open({"synthetic"}, model.config().vocab, 0), shape, std::nullopt)
        .fill(0, 0, batch_.emplace(kernels.device(), shape));
    runner_.emplace(alone_, kernels, model_, layout_, *random_weights(0));
    step();
  });
}

void LayerProfiler::step() {
  runner_->start_training(*batch_, {}, 1);
  runner_->finish();
}

void LayerProfiler::run() {
  group_.agree([&] {
    step();
    runs_.push_back(last_step());
  });
}

void LayerProfiler::run_for(double seconds, int most_runs) {
  using Clock = std::chrono::steady_clock;
  const auto deadline = Clock::now() + std::chrono::duration<double>(seconds);
  do {
    run();
  } while (--most_runs > 0 && !group_.any(Clock::now() > deadline));
}

Timings LayerProfiler::timings() {
  const auto seconds = [&](const Timings& timings) {
    const StageCost all =
        stage_costs(workload_of(model_, timings), {0, model_.layer_count()}).of(0);
    return all.f + all.b + all.w;
  };
  std::vector<Timings> slowest = runs_;
  for (const std::vector<Timings>& rank : gather_lists(group_, runs_)) {
    for (std::size_t run = 0; run < rank.size(); ++run) {
      if (seconds(rank[run]) > seconds(slowest[run])) slowest[run] = rank[run];
    }
  }
  return medians(slowest);
}

// Means, since a step's time is a sum.
Timings LayerProfiler::last_step() {
  const std::vector<Instruction>& instructions = layout_.plan.programs[0].instructions;
  std::array<std::array<Tally, 3>, kKinds> passes;
  std::map<Action, Tally> phases;
  for (const Span& span : runner_->stopwatch().read()) {
    const Instruction& first = instructions[span.first];
    const bool is_pass = first.column >= 0;
    Tally& tally = is_pass ? passes[static_cast<int>(model_.layer(first.layer).kind())]
                                   [static_cast<int>(first.op.kind)]
                           : phases[first.action];
    tally.seconds += span.end - span.start;
    for (int index = span.first; index <= span.last; ++index) {
      tally.units +=
          is_pass ? 1 : optimizer_elements(layout_.plan, layout_.workload, 0, instructions[index]);
    }
  }
  Timings timings{.optimizer = {.clear = phases[Action::begin].each(),
                                .reduce = phases[Action::exchange].each(),
                                .update = phases[Action::update].each()}};
  for (int kind = 0; kind < kKinds; ++kind) {
    std::ranges::transform(passes[kind], timings.layers[kind].begin(), &Tally::each);
  }
  return timings;
}

}  // namespace stagecraft
