#include "runtime/measure/compare/sweep.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <stdexcept>
#include <utility>

#include "runtime/lists.h"
#include "runtime/measure/timed_steps.h"
#include "runtime/require.h"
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

std::vector<Setting> settings_of(const Sweep& sweep, const std::vector<Variant>& variants,
                                 int job_ranks, const Compute* compute) {
  RunDescription run = sweep.run;
  const int replicas = run.mesh.replicas;
  const std::optional<int> profiled = profiled_ranks(sweep.costs);
  int usual_ranks = profiled ? std::max(1, *profiled / replicas) : kUsualRanks;
  std::optional<int> usual_count;
  const auto file = std::ranges::find_if(variants, names_table_file, &Variant::name);
  if (file != variants.end()) {
    usual_ranks = file->table->ranks();
    usual_count = file->table->microbatches;
  }
  if (compute != nullptr) usual_ranks = run.mesh.over(job_ranks).pipeline;
  const DeviceKind device =
      compute != nullptr ? compute->device->info().kind : Machine(sweep.costs, 1).kind();
  const std::vector<double> speeds = sweep.grid ? std::vector{0.1, 1.0, 10.0} : std::vector{1.0};

  std::vector<Setting> settings;
  for (const int ranks : given_or<int>(sweep.ranks, {usual_ranks})) {
    require(compute == nullptr || ranks * replicas <= job_ranks,
            "--measure is to run {0} ranks, but the job has {1}; start it with `mpirun -np {0}`",
            ranks * replicas, job_ranks);
    for (const double network_speed : given_or(sweep.network_speeds, speeds)) {
      for (const double compute_speed : given_or(sweep.compute_speeds, speeds)) {
        for (const auto count : given_or(sweep.microbatches, std::vector{usual_count})) {
          run.batch.microbatches = count;
          const BatchSize size = choose_batch(run, device);
          settings.push_back({ranks, replicas, size.microbatches, size.microbatch_size,
                              run.model.seq, compute_speed, network_speed});
        }
      }
    }
  }
  return settings;
}

Comparison heading_of(const Sweep& sweep, const Compute* compute) {
  const ModelChoice& model = sweep.run.model;
  const DType dtype =
      compute != nullptr ? compute->dtype : Machine(sweep.costs, 1, sweep.dtype).dtype();
  Comparison comparison = {
      .model = fmt::format("{} ({} layers, hidden {}, sequence {}, {})", model.name,
                           model.config.blocks, model.config.hidden, model.seq, name_of(dtype)),
      .costs = describe(sweep.costs),
      .memory_bytes = device_capacity(sweep.costs)};
  if (compute != nullptr) {
    comparison.device = compute->description;
    comparison.notes = compute->notices;
  }
  if (profiled_ranks(sweep.costs) == 1)
    comparison.notes.emplace_back("the profile is of one rank, so links are simulated as free");
  return comparison;
}

Timeline simulate(Entry& entry, const Sweep& sweep, const RunDescription& description) {
  const Setting& setting = entry.setting;
  Machine machine(sweep.costs, setting.ranks * setting.replicas, sweep.dtype,
                  {setting.compute_speed, setting.network_speed});
  const RunPlan plan = plan_run(description, machine);
  return predict(entry, description.schedule, plan.layout, plan.timings);
}

// All variants share one profile for each rank count and microbatch size, so that noise cannot give
// one of them a better split.
using Profiles = std::map<std::pair<int, std::int64_t>, Timings>;

Timeline measure(Entry& entry, const Sweep& sweep, const RunDescription& description,
                 ProcessGroup& group, const Compute& compute, Profiles& profiles) {
  const Setting& setting = entry.setting;
  const bool profiles_layers = std::holds_alternative<Measure>(sweep.costs);
  const std::pair key(group.size(), setting.microbatch_size);
  if (profiles_layers && !profiles.contains(key)) {
    const Model model(description.model.config,
                      {setting.microbatch_size, setting.seq, compute.dtype});
    KernelContext kernels(group, compute, model);
    profiles[key] = measure_timings(group, kernels, model, /*seconds=*/1);
  }
  const PreparedRun run(group, compute, description, profiles_layers ? profiles[key] : sweep.costs);
  TimedSteps steps = time_steps(group, run,
                                {.steps = sweep.steps,
                                 .warmup_steps = 1,
                                 .summarized_steps = sweep.steps,
                                 .measures_activations = true,
                                 .profiles_layers = profiles_layers});
  if (group.rank() != 0) return {};
  steps.activation_bytes.resize(setting.ranks);
  entry.levels[kMeasured] = figures_of(steps.summary, steps.activation_bytes);
  // The layout that ran is simulated with the layer times that were taken between its steps.
  Timings timings = steps.timings.value_or(run.timings());
  timings.network = run.timings().network;
  Layout layout = run.layout();
  layout.workload = workload_of(run.model(), timings);
  return predict(entry, description.schedule, layout, timings);
}

}  // namespace

Comparison run_sweep(ProcessGroup& world, const Compute* compute, const Sweep& sweep,
                     const std::function<void(const Comparison&)>& after_setting) {
  std::vector<Variant> variants;
  std::vector<Setting> settings;
  world.agree([&] {
    variants = variants_of(sweep);
    settings = settings_of(sweep, variants, world.size(), compute);
    require(!sweep.draws_timeline || variants.size() * settings.size() == 1,
            "--timeline draws one step, but this compares {}; name one schedule, and sweep nothing",
            variants.size() * settings.size());
  });
  Comparison comparison = heading_of(sweep, compute);
  comparison.variants = variants.size();
  RunDescription run = timed_run(sweep.run);
  Profiles profiles;
  for (const Setting& setting : settings) {
    // The ranks that a shorter pipeline does not need wait here for the next setting.
    const bool member = world.rank() < setting.ranks * setting.replicas;
    ProcessGroup group = world.split(member ? 0 : 1);
    if (!member) continue;
    run.model.microbatch_size = setting.microbatch_size;
    run.batch = {.microbatches = setting.microbatches};
    for (const Variant& variant : variants) {
      run.schedule = variant;
      const Entry blank{
          setting, variant.name,
          variant.chunks ? fmt::format("{} x{}", variant.name, *variant.chunks) : variant.name};
      Entry& entry = comparison.entries.emplace_back(blank);
      try {
        comparison.timeline = compute != nullptr
                                  ? measure(entry, sweep, run, group, *compute, profiles)
                                  : simulate(entry, sweep, run);
      } catch (const std::invalid_argument& error) {
        (entry = blank).refusal = error.what();
      } catch (const AgreedFailure& error) {
        (entry = blank).refusal = error.what();
        if (!error.bad_input()) comparison.failure = entry.label + " failed: " + error.what();
      }
    }
    after_setting(comparison);
  }
  return comparison;
}

}  // namespace stagecraft::compare
