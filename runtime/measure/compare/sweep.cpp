#include "runtime/measure/compare/sweep.h"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>

#include "runtime/measure/lists.h"
#include "runtime/measure/timed_steps.h"
#include "scheduler/schedules.h"

namespace stagecraft::compare {
namespace {

constexpr int kUsualRanks = 4;

std::vector<Variant> variants_of(const Sweep& sweep) {
  std::vector<Variant> variants;
  for (const std::string& name : given_or(sweep.schedules, schedule_names())) {
    if (names_table_file(name)) {
      variants.push_back({.schedule = name, .table = read_table(name)});
    } else if (!leaves_chunks_open(name) || sweep.chunks.empty()) {
      variants.push_back({name});
    } else {
      for (const int chunks : distinct(sweep.chunks)) variants.push_back({name, chunks});
    }
  }
  return variants;
}

}  // namespace

Comparer::Comparer(const Sweep& sweep, const ModelChoice& model, CostSource source,
                   std::optional<DType> dtype, ProcessGroup& world, const Compute* compute)
    : model_(model),
      source_(std::move(source)),
      dtype_(compute != nullptr ? compute->dtype : dtype.value_or(source_.usual_dtype())),
      steps_(sweep.steps),
      world_(world),
      compute_(compute),
      variants_(variants_of(sweep)),
      comparison_{.model = fmt::format("{} ({} layers, hidden {}, sequence {}, {})", model.name,
                                       model.config.blocks, model.config.hidden, model.seq,
                                       name_of(dtype_)),
                  .costs = source_.description(),
                  .memory_bytes = source_.memory_bytes()} {
  list_settings(sweep);
  if (compute != nullptr) {
    comparison_.device = compute->description;
    comparison_.notes = compute->notices;
  }
  if (source_.profiled_ranks() == 1)
    comparison_.notes.emplace_back("the profile is of one rank, so links are simulated as free");
}

void Comparer::list_settings(const Sweep& sweep) {
  const int replicas = sweep.replicas;
  const std::optional<int> profiled = source_.profiled_ranks();
  int usual_ranks = profiled ? std::max(1, *profiled / replicas) : kUsualRanks;
  std::optional<int> usual_count;
  const auto file = std::ranges::find_if(variants_, [](auto& each) { return !!each.table; });
  if (file != variants_.end()) {
    usual_ranks = file->table->ranks();
    usual_count = file->table->microbatches;
  }
  if (compute_ != nullptr) usual_ranks = pipeline_ranks({.ranks = world_.size(), .replicas = replicas});
  const std::vector<double> speeds = sweep.grid ? std::vector{0.1, 1.0, 10.0} : std::vector{1.0};

  BatchRequest batch =
      model_.batch_on(compute_ != nullptr ? compute_->device->info().kind : source_.device_kind());
  batch.replicas = replicas;
  batch.global_batch = sweep.global_batch;
  for (const int ranks : given_or<int>(sweep.ranks, {usual_ranks})) {
    if (compute_ != nullptr && ranks * replicas > world_.size()) {
      throw std::invalid_argument(fmt::format(
          "--measure is to run {0} ranks, but the job has {1}; start it with `mpirun -np {0}`",
          ranks * replicas, world_.size()));
    }
    for (const double network : given_or(sweep.network_speeds, speeds)) {
      for (const double compute : given_or(sweep.compute_speeds, speeds)) {
        for (const auto count : given_or(sweep.microbatches, std::vector{usual_count})) {
          batch.microbatches = count;
          const BatchSize size = choose_batch(batch);
          settings_.push_back({ranks, replicas, size.microbatches, size.microbatch_size, model_.seq,
                               compute, network});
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
      const Entry blank{setting, variant.schedule, variant.label()};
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

void Comparer::assess(Entry& entry, const Variant& variant, ProcessGroup& group) {
  const Setting& setting = entry.setting;
  const Model model(model_.config, {setting.microbatch_size, model_.seq, dtype_});
  const LayoutRequest request{.schedule = variant.schedule,
                              .table = variant.table,
                              .ranks = setting.ranks * setting.replicas,
                              .replicas = setting.replicas,
                              .microbatches = setting.microbatches,
                              .chunks = variant.chunks};
  Timings timings = sped_up(source_.timings_for(model, group, compute_), setting.compute_speed,
                            setting.network_speed);
  if (compute_ == nullptr) {
    timeline_ = predict(entry, variant, make_layout(model, request, timings), timings);
    return;
  }
  const PreparedRun run(group, *compute_,
                        {.config = model_.config,
                         .microbatch_size = setting.microbatch_size,
                         .seq = model_.seq,
                         .layout = request,
                         .timings = timings});
  TimedSteps steps = time_steps(group, run,
                                {.steps = steps_,
                                 .warmup_steps = 1,
                                 .summarized_steps = steps_,
                                 .measures_activations = true,
                                 .profiles_layers = source_.is_live()});
  if (group.rank() != 0) return;
  steps.activation_bytes.resize(setting.ranks);
  entry.levels[kMeasured] = figures_of(steps.summary, steps.activation_bytes);
  // The layout that ran is simulated with the layer times that were taken between its steps.
  if (steps.timings) timings = {steps.timings->layers, steps.timings->optimizer, timings.network};
  Layout layout = run.layout();
  layout.workload = workload_of(run.model(), timings);
  timeline_ = predict(entry, variant, layout, timings);
}

}  // namespace stagecraft::compare
