#include "tests/runtime/pipeline/rig.h"

#include <algorithm>
#include <cmath>

#include "comm/gather.h"
#include "runtime/profile/layer_times.h"
#include "tests/support/tensors.h"
#include "tests/support/world.h"

namespace stagecraft::test {
namespace {

Layout layout_for(ProcessGroup& group, const KernelContext& kernels, const Model& model,
                  LayoutRequest request) {
  request.mesh.pipeline = group.size() / request.mesh.data;
  Timings timings = typical_timings(model, DeviceKind::cpu);
  timings.network.ordered_launches = kernels.compute().on_gpu();
  return make_layout(model, request, timings);
}

}  // namespace

void LivelyWeights::read(const Parameter& parameter, std::span<float> values) const {
  Parameter lively = parameter;
  lively.deviation = parameter.is_matrix ? 1 / std::sqrt(static_cast<float>(parameter.cols)) : 0.2F;
  random_weights(7)->read(lively, values);
  for (float& value : values) value = from_bf16(to_bf16(value));
}

NamedValues named_weights(const Model& model, const WeightSource& source) {
  NamedValues named;
  for (const Bucket& group : model.buckets()) {
    for (const Parameter& parameter : group.parameters()) {
      std::vector<float> values(parameter.size());
      source.read(parameter, values);
      named[parameter.name].assign(values.begin(), values.end());
    }
  }
  return named;
}

Rig::Rig(ProcessGroup& group, KernelContext& kernels, const Model& model, LayoutRequest request,
         Timed timed, const Drives* drives)
    : group_(group),
      kernels_(kernels),
      model_(model),
      layout_(layout_for(group, kernels, model, std::move(request))),
      shape_(batch_shape_of(model, layout_.plan)),
      loader_(Loader::for_training(Corpus::open({"synthetic"}, model.config().vocab, 1), shape_,
                                   std::nullopt)),
      batches_{Batch(kernels.device(), shape_), Batch(kernels.device(), shape_)},
      pipeline_(group, kernels, model, layout_, LivelyWeights(), timed, drives) {}

const Batch& Rig::load(std::int64_t step) {
  Batch& batch = batches_[step % 2];
  loader_.fill((step - 1) * shape_.samples(), layout_.plan.mesh.pipeline_of(group_.rank()), batch);
  return batch;
}

void Rig::start() {
  ++steps_;
  pipeline_.start_training(load(steps_), kSettings, steps_);
}

Rig::Step Rig::step_guessing(const AdamWSettings& settings, bool overflows, bool has_next) {
  const Tensor& last_group =
      pipeline_.parameters().bucket(std::ssize(model_.buckets()) - 1).weights;
  const Tensor spoiled = overflows && last_group ? last_group.element_range(0, 1) : Tensor{};
  const Values sound = spoiled ? download(kernels_.stream(), spoiled) : Values{};
  if (spoiled) upload(kernels_.stream(), {INFINITY}, spoiled);
  ++steps_;
  pipeline_.start_training(load(steps_), settings, steps_, Speculate::yes);
  const Step result = finish(has_next ? &load(steps_ + 1) : nullptr);
  if (spoiled) upload(kernels_.stream(), sound, spoiled);
  return result;
}

Rig::Step Rig::finish() { return finish(nullptr); }

Rig::Step Rig::finish(const Batch* next) {
  const StepTotals totals = pipeline_.finish(next);
  return {totals.loss_sum / static_cast<double>(shape_.tokens()), totals.gradient_norm};
}

Rig::Step Rig::step() {
  start();
  return finish();
}

std::vector<std::vector<std::int32_t>> Rig::first_samples() const {
  const std::int64_t seq = shape_.microbatch.seq;
  std::vector<std::vector<std::int32_t>> samples(shape_.samples(),
                                                 std::vector<std::int32_t>(seq + 1));
  for (std::int64_t index = 0; index < shape_.samples(); ++index)
    loader_.corpus().read(index * seq, samples[index]);
  return samples;
}

void Rig::unpack(int group, const std::vector<double>& flat, NamedValues& into) const {
  std::vector<double> gaps = flat;
  for (const Parameter& parameter : model_.buckets()[group].parameters()) {
    const auto first = flat.begin() + parameter.offset;
    into[parameter.name].assign(first, first + parameter.size());
    std::fill_n(gaps.begin() + parameter.offset, parameter.size(), 0);
  }
  EXPECT_EQ(std::ranges::count(gaps, 0.0), std::ssize(gaps))
      << "padding has a value in group " << group;
}

NamedValues Rig::gradients() {
  NamedValues named;
  for (int group = 0; group < std::ssize(model_.buckets()); ++group) {
    unpack(group,
           download(kernels_.stream(), pipeline_.parameters().bucket(group).summed_gradient()),
           named);
  }
  return named;
}

NamedValues Rig::weights() {
  NamedValues named;
  for (int group = 0; group < std::ssize(model_.buckets()); ++group) {
    const Tensor& held = pipeline_.parameters().bucket(group).weights;
    std::vector<Values> copies =
        gather_lists(group_, held ? download(kernels_.stream(), held) : Values{});
    std::erase(copies, Values{});
    for (const Values& copy : copies) EXPECT_TRUE(same_bits(copy, copies[0])) << "group " << group;
    unpack(group, copies.at(0), named);
  }
  return named;
}

void PipelineTest::SetUp() {
  if (!open_device_or_skip(GetParam().kind)) return;
  compute_ = open_compute(world(), {.kind = GetParam().kind,
                                    .dtype = GetParam().dtype,
                                    .threads = 1,
                                    .sharing = GpuSharing::shared});
}

void PipelineTest::use_model(const ModelConfig& config, MicrobatchShape shape) {
  shape.dtype = GetParam().dtype;
  model_.emplace(config, shape);
  kernels_.emplace(world(), *compute_, *model_);
  ASSERT_EQ(kernels_->warnings(), std::vector<std::string>{});
  warm_up_layers(world(), *kernels_, *model_, Measure::no);
}

Trained PipelineTest::train_in(ProcessGroup& group, const LayoutRequest& request, int steps) {
  Rig rig(group, *kernels_, *model_, request, Timed::compute_stream, &drives_);
  const Program& program = rig.layout().plan.program_of(group.rank());
  Trained trained{.stored_bytes =
                      program.stored_bytes(Tier::host) + program.stored_bytes(Tier::ssd)};
  while (std::ssize(trained.steps) < steps) trained.steps.push_back(rig.step());
  trained.weights = rig.weights();
  return trained;
}

std::optional<Trained> PipelineTest::train(const LayoutRequest& request, int steps) {
  const bool member = world().rank() < request.mesh.ranks();
  ProcessGroup group = world().split(member ? 1 : 0);
  if (!member) return std::nullopt;
  return train_in(group, request, steps);
}

Trained PipelineTest::train_alone(int microbatches, int steps) {
  ProcessGroup alone;
  return train_in(alone, {.microbatches = microbatches}, steps);
}

void PipelineTest::expect_same_bits(const std::optional<Trained>& actual,
                                    const Trained& expected) const {
  if (!actual) return;
  for (std::size_t step = 0; step < expected.steps.size(); ++step) {
    EXPECT_EQ(actual->steps[step].loss, expected.steps[step].loss) << "step " << step + 1;
    EXPECT_EQ(actual->steps[step].gradient_norm, expected.steps[step].gradient_norm)
        << "step " << step + 1;
  }
  for (const auto& [name, values] : expected.weights)
    EXPECT_TRUE(same_bits(actual->weights.at(name), values)) << name;
}

void PipelineTest::expect_close(const std::optional<Trained>& actual,
                                const Trained& expected) const {
  if (!actual) return;
  for (std::size_t step = 0; step < expected.steps.size(); ++step) {
    // Gradients are summed in fp32 in either type, but bf16 then rounds some new weights the other
    // way.
    const double tolerance = step > 0 && GetParam().dtype == DType::bf16 ? 2e-3 : 1e-5;
    EXPECT_NEAR(actual->steps[step].loss / expected.steps[step].loss, 1, tolerance);
    EXPECT_NEAR(actual->steps[step].gradient_norm / expected.steps[step].gradient_norm, 1,
                10 * tolerance);
  }
}

}  // namespace stagecraft::test
