#include "launch/commands/bench/sweep.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <sstream>
#include <stdexcept>
#include <utility>

#include "scheduler/schedules.h"

namespace stagecraft::throughput {
namespace {

constexpr int kUsualMicrobatches = 8;

template <typename T>
std::vector<T> or_default(const std::vector<T>& given, const std::vector<T>& usual) {
  return given.empty() ? usual : given;
}

// Names may be written a,b as the lists of numbers are.
std::vector<std::string> split_at_commas(const std::vector<std::string>& words) {
  std::vector<std::string> names;
  for (const std::string& word : words) {
    std::istringstream parts(word + ',');
    for (std::string name; std::getline(parts, name, ',');) names.push_back(name);
  }
  return names;
}

std::vector<std::string> workload_names() {
  std::vector<std::string> names;
  for (const Workload& workload : named_workloads()) names.push_back(workload.name);
  return names;
}

void require_known(const char* flag, const std::string& name, const std::vector<std::string>& known,
                   const char* otherwise) {
  if (std::ranges::count(known, name) > 0) return;
  throw std::invalid_argument(fmt::format("{} names '{}', which is not known; choose from {}, {}",
                                          flag, name, fmt::join(known, ", "), otherwise));
}

}  // namespace

void SweepFlags::declare(Flags& flags) {
  flags.section("Sweep");
  flags.add("--workload", &workloads_,
            fmt::format("from {}; by default two that suit the device, or else the model flags",
                        fmt::join(workload_names(), ", ")));
  flags.add("--schedule", &schedules_,
            "names, CSV tables or `all`; by default 1f1b, and on several ranks zb-h1 and zb-v too");
  flags.add("--ranks", &ranks_, "how many of the job's ranks work; by default one, and all")
      .at_least(1);
  flags.add("--microbatches", &microbatches_, "in a step; by default the workload's, or 8")
      .at_least(1);
  flags.add("--chunks", &chunks_, "stages on a rank, where the schedule leaves that open")
      .at_least(1);
  flags.add("--replicas", &replicas_, "pipelines that share each case's ranks").at_least(1);
  flags.add("--strategies", &strategies_,
            "instead, one batch on one device, data parallel, in a naive pipeline, in a "
            "microbatched one, and in each hybrid");
  model_.declare(flags);
}

void SweepFlags::check(int job_ranks) const {
  if (model_.given() && !workloads_.empty()) {
    throw std::invalid_argument(fmt::format(
        "--workload is '{}' and a model flag is given too, but a named workload is fixed; leave "
        "--workload out and give the whole shape, such as --model gpt2-124m --microbatch-size 16",
        workloads_[0]));
  }
  if (strategies_ &&
      (!ranks_.empty() || replicas_ > 1 || microbatches_.size() > 1 || !chunks_.empty())) {
    throw std::invalid_argument(
        "--strategies chooses the ranks and replicas for one batch; leave out --ranks, --replicas "
        "and --chunks, "
        "and give at most one --microbatches");
  }
  if (model_.given()) model_.resolve();
  for (const std::string& name : split_at_commas(workloads_)) {
    require_known("--workload", name, workload_names(), "or give the model flags");
  }
  for (const std::string& name : schedules(job_ranks)) {
    if (names_table_file(name)) {
      read_table(name);
    } else {
      require_known("--schedule", name, schedule_names(), "all, or a .csv file");
    }
  }
  for (const int ranks : ranks_) {
    if (ranks <= job_ranks) continue;
    throw std::invalid_argument(
        fmt::format("--ranks has {0}, but the job has only {1}; start it with `mpirun -np {0}`",
                    ranks, job_ranks));
  }
}

std::vector<Workload> SweepFlags::workloads(const DeviceInfo& device) const {
  if (model_.given()) {
    const ModelChoice choice = model_.resolve();
    return {{choice.name, choice.config, choice.seq, choice.microbatch_size_on(device.kind),
             kUsualMicrobatches}};
  }
  std::vector<Workload> chosen;
  for (const std::string& name :
       or_default(split_at_commas(workloads_), default_workloads(device))) {
    chosen.push_back(*std::ranges::find(named_workloads(), name, &Workload::name));
  }
  return chosen;
}

std::vector<std::string> SweepFlags::schedules(int ranks) const {
  if (schedules_.empty()) {
    if (ranks <= replicas_) return {"1f1b"};  // a pipeline of one rank has no bubble to fill
    return {"1f1b", "zb-h1", "zb-v"};
  }
  std::vector<std::string> names;
  for (const std::string& name : split_at_commas(schedules_)) {
    const std::vector<std::string> meant = name == "all" ? schedule_names() : std::vector{name};
    names.insert(names.end(), meant.begin(), meant.end());
  }
  return names;
}

void SweepFlags::add_layouts(Case point, std::vector<Case>& cases) const {
  const int usual = names_table_file(point.schedule) ? read_table(point.schedule).microbatches
                                                     : point.microbatches;
  const std::vector<std::optional<int>> asked(chunks_.begin(), chunks_.end());
  for (const std::optional<int> chunks : or_default(asked, {std::nullopt})) {
    for (const int microbatches : or_default(microbatches_, {usual})) {
      point.chunks = chunks;
      point.microbatches = microbatches;
      if (std::ranges::count(cases, point) == 0) cases.push_back(point);
    }
  }
}

void SweepFlags::add_strategies(Case point, int job_ranks, std::vector<Case>& cases) const {
  // Every replica count must divide the batch.
  const int all =
      static_cast<int>(round_up(or_default(microbatches_, {point.microbatches})[0], job_ranks));
  const auto add = [&](const char* strategy, const std::string& schedule, int ranks,
                       int replicas) -> Case& {
    point.strategy = strategy;
    point.schedule = schedule;
    point.ranks = ranks;
    point.replicas = replicas;
    point.microbatches = all / replicas;
    return cases.emplace_back(point);
  };
  add("one device", "1f1b", 1, 1);
  if (job_ranks == 1) return;
  add("data parallel", "1f1b", job_ranks, job_ranks);
  Case& naive = add("naive pipeline", "gpipe", job_ranks, 1);
  naive.microbatch_size *= std::exchange(naive.microbatches, 1);
  for (int replicas = 1; replicas < job_ranks; ++replicas) {
    if (job_ranks % replicas != 0) continue;
    for (const std::string& schedule : schedules(job_ranks)) {
      add(replicas == 1 ? "pipeline" : "hybrid", schedule, job_ranks, replicas);
    }
  }
}

std::vector<Case> SweepFlags::cases(int job_ranks, const DeviceInfo& device) const {
  std::vector<Case> cases;
  for (const Workload& workload : workloads(device)) {
    Case point{.workload = workload.name,
               .model = workload.model,
               .seq = workload.seq,
               .microbatch_size = workload.microbatch_size,
               .replicas = replicas_,
               .microbatches = workload.microbatches};
    if (strategies_) {
      add_strategies(point, job_ranks, cases);
      continue;
    }
    for (const int ranks : or_default(ranks_, {std::min(replicas_, job_ranks), job_ranks})) {
      for (const std::string& schedule : schedules(ranks)) {
        point.schedule = schedule;
        point.ranks = ranks;
        add_layouts(point, cases);
      }
    }
  }
  return cases;
}

}  // namespace stagecraft::throughput
