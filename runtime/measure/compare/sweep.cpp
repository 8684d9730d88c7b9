#include "runtime/measure/compare/sweep.h"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>

#include "runtime/measure/lists.h"
#include "runtime/measure/timed_steps.h"
#include "runtime/planning/cost_source.h"
#include "scheduler/schedules.h"

namespace stagecraft::compare {
namespace {

std::string describe(const CostSource& source) {
  if (const auto* hardware = std::get_if<Hardware>(&source))
    return "a roofline of " + hardware->name;
  if (const auto* file = std::get_if<ProfileFile>(&source))
    return fmt::format("the profile '{}' of {}", file->path, file->profile.key.device);
  return "a profile taken between the measured steps";
}

std::vector<Variant> variants_of(const Sweep& sweep) {
  std::vector<Variant> variants;
  for (const std::string& name : given_or(sweep.schedules, schedule_names())) {
    if (names_table_file(name)) {
      variants.push_back({.name = name, .table = read_table(name)});
    } else if (!leaves_chunks_open(name) || sweep.chunks.empty()) {
      variants.push_back({name});
    } else {
      for (const int chunks : distinct(sweep.chunks))
        variants.push_back({.name = name, .chunks = chunks});
    }
  }
  return variants;
}

}  // namespace

Comparer::Comparer(const Sweep& sweep, RunDescription run, CostSource source,
                   std::optional<DType> dtype, ProcessGroup& world, const Compute* compute)
    : run_(std::move(run)),
      source_(std::move(source)),
      steps_(sweep.steps),
      world_(world),
      compute_(compute),
      variants_(variants_of(sweep)) {
  const Machine modelled(source_, 1, dtype);
  dtype_ = compute != nullptr ? compute->dtype : modelled.dtype();
  list_settings(sweep, compute != nullptr ? compute->device->info().kind : modelled.kind());
  const ModelChoice& model = run_.model;
  comparison_ = {
      .model = fmt::format("{} ({} layers, hidden {}, sequence {}, {})", model.name,
                           model.config.blocks, model.config.hidden, model.seq, name_of(dtype_)),
      .costs = describe(source_),
      .memory_bytes = device_capacity(source_)};
  if (compute != nullptr) {
    comparison_.device = compute->description;
    comparison_.notes = compute->notices;
  }
  if (profiled_ranks(source_) == 1)
    comparison_.notes.emplace_back("the profile is of one rank, so links are simulated as free");
}

void Comparer::list_settings(const Sweep& sweep, DeviceKind device) {
  const int replicas = run_.mesh.replicas;
  const std::optional<int> profiled = profiled_ranks(source_);
  int usual_ranks = profiled ? std::max(1, *profiled / replicas) : kUsualRanks;
  std::optional<int> usual_count;
  const auto file =
      std::ranges::find_if(variants_, [](auto& each) { return each.table.has_value(); });
  if (file != variants_.end()) {
    usual_ranks = file->table->ranks();
    usual_count = file->table->microbatches;
  }
  if (compute_ != nullptr) usual_ranks = run_.mesh.over(world_.size()).pipeline;
  const std::vector<double> speeds = sweep.grid ? std::vector{0.1, 1.0, 10.0} : std::vector{1.0};

  RunDescription run = run_;
  for (const int ranks : given_or<int>(sweep.ranks, {usual_ranks})) {
    if (compute_ != nullptr && ranks * replicas > world_.size()) {
      throw std::invalid_argument(fmt::format(
          "--measure is to run {0} ranks, but the job has {1}; start it with `mpirun -np {0}`",
          ranks * replicas, world_.size()));
    }
    for (const double network : given_or(sweep.network_speeds, speeds)) {
      for (const double compute : given_or(sweep.compute_speeds, speeds)) {
        for (const auto count : given_or(sweep.microbatches, std::vector{usual_count})) {
          run.batch.microbatches = count;
          const BatchSize size = choose_batch(run, device);
          settings_.push_back({ranks, replicas, size.microbatches, size.microbatch_size,
                               run.model.seq, compute, network});
        }
      }
    }
  }
}

void Comparer::run(const std::function<void()>& after_setting) {
  for (const Setting& setting : settings_) {
    // The ranks that a shorter pipeline does not need wait here for the next setting.
    const bool member = world_.rank() < setting.ranks * setting.replicas;
    ProcessGroup group = world_.split(member ? 0 : 1);
    if (!member) continue;
    for (const Variant& variant : variants_) {
      const Entry blank{
          setting, variant.name,
          variant.chunks ? fmt::format("{} x{}", variant.name, *variant.chunks) : variant.name};
      Entry& entry = comparison_.entries.emplace_back(blank);
      try {
        assess(entry, variant, group);
      } catch (const std::invalid_argument& error) {
        (entry = blank).refusal = error.what();
      } catch (const AgreedFailure& error) {
        (entry = blank).refusal = error.what();
        if (!error.bad_input()) failure_ = fmt::format("{} failed: {}", entry.label, error.what());
      }
    }
    after_setting();
  }
}

// All variants share one profile, so that noise cannot give one of them a better split.
CostSource Comparer::costs_to_run_by(const Setting& setting, ProcessGroup& group) {
  if (!std::holds_alternative<Measure>(source_)) return source_;
  const std::pair key(group.size(), setting.microbatch_size);
  if (!profiled_.contains(key)) {
    const Model model(run_.model.config, {setting.microbatch_size, setting.seq, dtype_});
    KernelContext kernels(group, *compute_, model);
    profiled_[key] = measure_timings(group, kernels, model, /*seconds=*/1);
  }
  return profiled_[key];
}

void Comparer::assess(Entry& entry, const Variant& variant, ProcessGroup& group) {
  const Setting& setting = entry.setting;
  RunDescription description{.model = {.config = run_.model.config,
                                       .seq = setting.seq,
                                       .microbatch_size = setting.microbatch_size},
                             .mesh = run_.mesh,
                             .batch = {.microbatches = setting.microbatches},
                             .schedule = variant,
                             .optimizer = kEndlessTraining};
  if (compute_ == nullptr) {
    Machine machine(source_, setting.ranks * setting.replicas, dtype_,
                    {setting.compute_speed, setting.network_speed});
    const RunPlan plan = plan_run(description, machine);
    timeline_ = predict(entry, variant, plan.layout, plan.timings);
    return;
  }
  const PreparedRun run(group, *compute_, std::move(description), costs_to_run_by(setting, group));
  TimedSteps steps = time_steps(group, run,
                                {.steps = steps_,
                                 .warmup_steps = 1,
                                 .summarized_steps = steps_,
                                 .measures_activations = true,
                                 .profiles_layers = std::holds_alternative<Measure>(source_)});
  if (group.rank() != 0) return;
  steps.activation_bytes.resize(setting.ranks);
  entry.levels[kMeasured] = figures_of(steps.summary, steps.activation_bytes);
  // The layout that ran is simulated with the layer times that were taken between its steps.
  Timings timings = steps.timings.value_or(run.timings());
  timings.network = run.timings().network;
  Layout layout = run.layout();
  layout.workload = workload_of(run.model(), timings);
  timeline_ = predict(entry, variant, layout, timings);
}

}  // namespace stagecraft::compare
