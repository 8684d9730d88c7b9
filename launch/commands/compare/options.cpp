#include "launch/commands/compare/options.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <stdexcept>

#include "launch/commands/compare/output.h"
#include "runtime/description/run_description.h"
#include "runtime/profile/hardware.h"
#include "scheduler/schedules.h"

namespace stagecraft::compare {
namespace {

constexpr int kUsualRanks = 4;

// In the order given, each once.
template <typename T>
std::vector<T> listed_or(const std::vector<T>& given, const std::vector<T>& usual) {
  std::vector<T> values;
  for (const T& value : given.empty() ? usual : given) {
    if (std::ranges::count(values, value) == 0) values.push_back(value);
  }
  return values;
}

void require(bool holds, const std::string& refusal) {
  if (!holds) throw std::invalid_argument(refusal);
}

}  // namespace

void Options::declare(Flags& flags) {
  flags.add("schedules", &schedules,
            fmt::format("CSV tables, or any of {}; by default all of those",
                        fmt::join(schedule_names(), ", ")));
  model.declare(flags);

  flags.section("Sweep (every combination of the lists)");
  flags.add("--ranks", &ranks, "in a pipeline; by default the job's, table's or profile's, or 4")
      .at_least(1)
      .at_most(kMaxRanks);
  flags.add("--microbatches", &microbatches, "by default the table's, or as in `train`")
      .at_least(1)
      .at_most(1 << 24);
  flags.add("--chunks", &chunks, "stages on a rank, for the schedules that leave that open")
      .at_least(1);
  flags.add("--replicas", &replicas, "pipelines, each with its own samples")
      .at_least(1)
      .at_most(4096);
  flags
      .add("--global-batch", &global_batch,
           "samples in a step; sets --microbatches, or else the size of a microbatch")
      .at_least(1)
      .at_most(1 << 24);
  flags.add("--compute-speed", &compute_speeds, "simulate devices this many times as fast")
      .at_least(1e-6)
      .at_most(1e6);
  flags.add("--network-speed", &network_speeds, "simulate links this many times as fast")
      .at_least(1e-6)
      .at_most(1e6);
  flags.add("--grid", &grid, "take 0.1,1,10 for each speed that is not given");

  flags.section("Costs");
  flags.add("--hardware", &hardware,
            fmt::format("a hardware file, or one of {}; by default h100",
                        fmt::join(hardware_names(), ", ")));
  flags.add("--profile", &profile_path, "in place of that, a file from `stagecraft profile`");
  flags.add("--measure", &measure,
            "also run each schedule, under mpirun; by default, profile between its steps");
  flags.add("--steps", &steps, "that --measure takes the median of").at_least(1).at_most(10000);
  device.declare(flags);

  flags.section("Output");
  flags.add("--out", &out_paths, "a .csv file for the figures, an .svg file for a plot, or both")
      .writes({{FileKind::comparison, ".csv"}, {FileKind::picture, ".svg"}});
  flags.add("--metric", &metric, "what the plot shows").one_of(metric_names());
  flags.add("--timeline", &timeline_path, "an SVG file for one schedule's simulated timeline")
      .writes(FileKind::picture);
  flags.add("--per-rank", &per_rank, "print each rank's memory and time");
  flags.add("--json", &json, "print one JSON object");
}

void Options::check() const {
  require(hardware.empty() || profile_path.empty(),
          fmt::format("--hardware is '{}' and --profile is '{}', but the costs have one source; "
                      "leave one out",
                      hardware, profile_path));
  require(!measure || (!grid && compute_speeds.empty() && network_speeds.empty()),
          "--measure runs at the machine's own speed, but --grid, --compute-speed or "
          "--network-speed asks for another; leave one out");
}

std::vector<Candidate> Options::candidates() const {
  std::vector<Candidate> list;
  for (const std::string& name : listed_or(schedules, schedule_names())) {
    if (names_table_file(name)) {
      list.push_back({.schedule = name, .table = read_table(name)});
    } else if (!leaves_chunks_open(name) || chunks.empty()) {
      list.push_back({name});
    } else {
      for (const int count : listed_or(chunks, {})) list.push_back({name, count});
    }
  }
  return list;
}

std::vector<Setting> Options::settings(const std::vector<Candidate>& candidates,
                                       const ModelChoice& choice, DeviceKind kind, int started,
                                       std::optional<int> profiled) const {
  const auto file = std::ranges::find_if(
      candidates, [](const Candidate& candidate) { return candidate.table.has_value(); });
  const Table* table = file == candidates.end() ? nullptr : &*file->table;
  const int usual_ranks = measure            ? MeshDescription{replicas}.over(started).pipeline
                          : table != nullptr ? table->ranks()
                          : profiled         ? std::max(1, *profiled / replicas)
                                             : kUsualRanks;
  const std::vector<double> speeds = grid ? std::vector{0.1, 1.0, 10.0} : std::vector{1.0};

  const std::vector<std::optional<int>> counts = listed_or<std::optional<int>>(
      {microbatches.begin(), microbatches.end()},
      {table != nullptr ? std::optional(table->microbatches) : std::nullopt});

  std::vector<Setting> list;
  for (const int length : listed_or(ranks, {usual_ranks})) {
    require(!measure || length * replicas <= started,
            fmt::format("--measure is to run {} ranks, but the job has {}; start it with `mpirun "
                        "-np {}`",
                        length * replicas, started, length * replicas));
    for (const double network : listed_or(network_speeds, speeds)) {
      for (const double compute : listed_or(compute_speeds, speeds)) {
        for (const std::optional<int> count : counts) {
          const BatchSize size = choose_batch(
              {.model = choice, .mesh = {replicas}, .batch = {count, global_batch}}, kind);
          list.push_back(
              {length, replicas, size.microbatches, size.microbatch_size, compute, network});
        }
      }
    }
  }
  require(timeline_path.empty() || list.size() * candidates.size() == 1,
          fmt::format("--timeline draws one step, but this compares {}; name one schedule, and "
                      "sweep nothing",
                      list.size() * candidates.size()));
  return list;
}

}  // namespace stagecraft::compare
