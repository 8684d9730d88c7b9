// A layer that the product does not have, with collectives in the middle of its passes. Lowering,
// the executor, the simulator and checkpoints know of it only what it declares.

#include <gmock/gmock.h>

#include <fstream>

#include "runtime/checkpoint/checkpoint.h"
#include "runtime/checkpoint/snapshot.h"
#include "runtime/profile/layer_times.h"
#include "scheduler/schedules.h"
#include "scheduler/simulation/simulate.h"
#include "scheduler/timing/summary.h"
#include "tests/runtime/pipeline/rig.h"
#include "tests/scheduler/program_checks.h"
#include "tests/support/temp_directory.h"
#include "tests/support/world.h"

namespace stagecraft::test {
namespace {

// y = x + down(up(x)), with tensor and sequence parallelism: each rank has tokens of its own and a
// slice of both matrices. With one slice it is an ordinary layer.
class SlicedMlp final : public Layer {
 public:
  SlicedMlp(const LayerContext& context, int index, int slices, bool trains)
      : Layer(LayerKind::mlp) {
    const std::int64_t hidden = context.config.hidden;
    const std::int64_t width = context.config.mlp_width;
    const std::int64_t own = context.shape.tokens();
    const std::int64_t all = own * slices;
    Bucket& bucket = hold_new(context.buckets, slices);
    const auto matrix = [&](const char* name, std::int64_t rows, std::int64_t cols, Cut cut) {
      return bucket.add({.name = name + std::to_string(index),
                         .rows = rows,
                         .cols = cols,
                         .is_matrix = true,
                         .cut = cut,
                         .trains = trains});
    };
    const Parameter up = matrix("up", width, hidden, Cut::rows);
    const Parameter down = matrix("down", hidden, width, Cut::columns);

    const auto add_pass = [&](Pass pass, Role from, Role to, const Parameter& first,
                              const Parameter& second) {
      const int in = declare(DType::fp32, own, hidden, from);
      const int out = declare(DType::fp32, own, hidden, to);
      const int gathered = declare(DType::fp32, all, hidden);
      const int middle = declare(DType::fp32, all, width / slices);
      const int partial = declare(DType::fp32, all, hidden);
      const int summed = declare(DType::fp32, own, hidden);
      const auto product = [pass](const LayerCall& call, int result, int x, const Parameter& by) {
        const Tensor weight = by.in(call.buckets[0].weights);
        if (pass == Pass::F)
          return call.ops.run(LinearForward{.out = call[result], .x = call[x], .weight = weight});
        call.ops.run(LinearBackwardInput{.d_x = call[result], .d_out = call[x], .weight = weight});
      };
      add_collective(pass, Collective::all_gather, Axis::tensor, in, gathered);
      add_kernels({pass, {gathered}, {middle}}, {1},
                  [=](const LayerCall& call) { product(call, middle, gathered, first); });
      add_kernels({pass, {middle}, {partial}}, {1},
                  [=](const LayerCall& call) { product(call, partial, middle, second); });
      add_collective(pass, Collective::reduce_scatter, Axis::tensor, partial, summed);
      add_kernels({pass, {in, summed}, {out}}, {0, 1}, [=](const LayerCall& call) {
        call.ops.run(Add{.out = call[out], .a = call[in], .b = call[summed]});
      });
      return std::array{gathered, middle};
    };
    const std::array f = add_pass(Pass::F, Role::input, Role::output, up, down);
    const std::array b = add_pass(Pass::B, Role::output_gradient, Role::input_gradient, down, up);
    mark_cheap(f[0]);
    add_kernels({Pass::W, {f[0], f[1], b[0], b[1]}}, {2}, [=](const LayerCall& call) {
      const Tensor& gradient = call.buckets[0].gradient;
      call.ops.run(
          LinearBackwardWeight{.d_weight = up.in(gradient), .d_out = call[b[1]], .x = call[f[0]]});
      call.ops.run(LinearBackwardWeight{
          .d_weight = down.in(gradient), .d_out = call[b[0]], .x = call[f[1]]});
    });
  }
};

struct Choice {
  Mesh mesh;
  std::string schedule = "1f1b";
  Recompute recompute = Recompute::none;
  StepOptions options;
  bool trains = true;
};

// The embedding, two of those layers and the head, on all four ranks.
class SlicedRun {
 public:
  SlicedRun(const Compute& compute, const Choice& choice, const Checkpoint* from = nullptr)
      : model_(kConfig, {.samples = 2, .seq = 8},
               [&](const LayerContext& context) {
                 Layers layers;
                 layers.push_back(make_embedding(context));
                 for (const int index : {0, 1})
                   layers.push_back(std::make_unique<SlicedMlp>(context, index, choice.mesh.tensor,
                                                                choice.trains));
                 layers.push_back(make_head(context, *layers[0]));
                 return layers;
               }),
        kernels_(world(), compute, model_),
        layout_(layout_of(model_, choice)),
        runner_(world(), kernels_, model_, layout_,
                from != nullptr ? *from : static_cast<const WeightSource&>(first_weights_)) {
    if (from == nullptr) return;
    from->verify(model_, layout_.plan, world().rank());
    from->restore_moments(model_, layout_.plan, world().rank(), runner_.parameters(),
                          kernels_.stream());
  }

  // Each step's loss and gradient norm.
  std::vector<double> train(int first_step, int last_step) {
    const BatchShape shape = batch_shape_of(model_, layout_.plan);
    Loader loader =
        Loader::for_training(Corpus::open({"synthetic"}, kConfig.vocab, 1), shape, std::nullopt);
    Batch batch(kernels_.device(), shape);
    std::vector<double> results;
    for (int step = first_step; step <= last_step; ++step) {
      loader.fill(step * shape.samples(), layout_.plan.mesh.pipeline_of(world().rank()), batch);
      runner_.start_training(batch, Rig::kSettings, step);
      const StepTotals totals = runner_.finish();
      results.insert(results.end(), {totals.loss_sum, totals.gradient_norm});
    }
    return results;
  }

  void save(const std::filesystem::path& folder) {
    Snapshot snapshot(kernels_.device(), model_, layout_.plan, world().rank());
    snapshot.take(runner_.parameters(), kernels_.stream());
    Manifest all;
    for (const std::string& text : world().all_gather(to_text({.files = {snapshot.write(folder)}})))
      all.files.push_back(parse_manifest(text, "").files[0]);
    if (world().rank() == 0) std::ofstream(folder / kManifestName) << to_text(all);
    world().barrier();
  }

  const Model& model() const { return model_; }
  const Layout& layout() const { return layout_; }

 private:
  // A slice of the matrices has more than one norm tile, so that replicas divide it in mid-row.
  static constexpr ModelConfig kConfig{
      .blocks = 1, .hidden = 24, .heads = 3, .mlp_width = 1120, .vocab = 50, .positions = 8};

  static Layout layout_of(const Model& model, const Choice& choice) {
    Layout layout{
        .table = make_schedule(choice.schedule, {.ranks = choice.mesh.pipeline, .microbatches = 2}),
        .recompute = choice.recompute,
        .workload = workload_of(model, typical_timings(model, DeviceKind::cpu), choice.recompute)};
    for (int stage = 0; stage <= layout.table.stages; ++stage)
      layout.split.push_back(4 * stage / layout.table.stages);
    layout.plan = lower(layout.table, layout.split, layout.workload, choice.mesh, Purpose::train,
                        choice.options);
    return layout;
  }

  Model model_;
  LivelyWeights first_weights_;
  KernelContext kernels_;
  Layout layout_;
  StepRunner runner_;
};

class SlicedLayers : public PipelineTest {
 protected:
  static constexpr Mesh kSliced{.pipeline = 2, .tensor = 2};
  static constexpr Mesh kReplicated{.data = 2, .pipeline = 2};

  std::vector<double> train(const Choice& choice) {
    return SlicedRun(*compute_, choice).train(1, 3);
  }

  static void expect_near(const std::vector<double>& actual, const std::vector<double>& expected) {
    ASSERT_EQ(actual.size(), expected.size());
    for (std::size_t index = 0; index < actual.size(); ++index)
      EXPECT_NEAR(actual[index] / expected[index], 1, index % 2 == 0 ? 1e-5 : 1e-4) << index;
  }
};

TEST_P(SlicedLayers, TrainAsWholeOnesDo) {
  expect_near(train({kSliced}), train({kReplicated}));
  expect_near(train({{.data = 2, .tensor = 2}}), train({{.data = 4}}));
}

TEST_P(SlicedLayers, PassTheCheckerAndKeepTheirBitsUnderAnyPlan) {
  const std::vector<double> expected = train({kSliced});
  const OffloadRequest offload{{{.tier = Tier::host}}, OffloadPolicy::all};
  for (const Choice& choice :
       {Choice{kSliced, "zb-v"},
        Choice{kSliced, "gpipe", Recompute::selective, {.offload = offload}},
        Choice{kSliced, "zb-h1", Recompute::full, {OptimizerSync::post_validate}}}) {
    SCOPED_TRACE(choice.schedule);
    SlicedRun run(*compute_, choice);
    EXPECT_EQ(run.train(1, 3), expected);
    const Layout& layout = run.layout();
    EXPECT_TRUE(completes_in_single_file(layout.plan));
    check_memory(layout.plan, layout.workload);
  }
}

TEST_P(SlicedLayers, AreSimulatedWithTheirCollectives) {
  const SlicedRun run(*compute_, {kSliced});
  const Layout& layout = run.layout();
  // A tensor group shares a node, and only its messages take any time: 1 s each.
  const StepSpans spans = simulate(layout.plan, layout.workload, {},
                                   {.within_node = {.latency = 1}, .ranks_per_node = 2});
  // Three microbatches' worth of F and of B, each with two collectives.
  EXPECT_NEAR(summarize(layout.plan, spans).makespan, 3 * 2 * 2, 0.01);
}

TEST_P(SlicedLayers, ResumeOnAnyMesh) {
  const TempDirectory own;
  const std::filesystem::path folder = world().broadcast(own.path().string(), 0);
  const Mesh halves{.data = 2, .tensor = 2};
  for (const Mesh& saved : {halves, Mesh{.data = 4}}) {
    SlicedRun run(*compute_, {saved});
    run.train(1, 2);
    run.save(folder);
    const std::vector<double> expected = run.train(3, 4);
    const Checkpoint checkpoint(folder);
    for (const Mesh& resumed : {halves, Mesh{.data = 4}, Mesh{.tensor = 4}}) {
      const std::vector<double> actual = SlicedRun(*compute_, {resumed}, &checkpoint).train(3, 4);
      expect_near(actual, expected);
      EXPECT_TRUE(resumed != saved || actual == expected);
    }
    world().barrier();
    for (const auto& entry : std::filesystem::directory_iterator(own.path())) remove(entry);
    world().barrier();
  }
}

TEST_P(SlicedLayers, KeepTheWeightsThatDoNotTrain) {
  const TempDirectory own;
  const std::filesystem::path folder = world().broadcast(own.path().string(), 0);
  SlicedRun run(*compute_, {.mesh = kSliced, .trains = false});
  run.train(1, 1);
  run.save(folder);
  const NamedValues before = named_weights(run.model(), LivelyWeights());
  for (const auto& [name, values] : named_weights(run.model(), Checkpoint(folder)))
    EXPECT_EQ(values == before.at(name), name.starts_with("up") || name.starts_with("down"))
        << name;
  world().barrier();
}

// The exchange's sum is in fp32.
std::vector<Backend> fp32_backends() {
  std::vector<Backend> backends = all_backends();
  std::erase_if(backends, [](const Backend& backend) { return backend.dtype != DType::fp32; });
  return backends;
}

INSTANTIATE_TEST_SUITE_P(On, SlicedLayers, testing::ValuesIn(fp32_backends()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace stagecraft::test
