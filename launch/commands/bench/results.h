#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "model/config.h"
#include "runtime/profile/probes.h"
#include "scheduler/timing/summary.h"

// What a run of the benchmark finds. Only measurements are held; all else follows from them.
namespace stagecraft::throughput {

inline constexpr const char* kEmulatedWarning =
    "EMULATED GPU: these times mean nothing, and say nothing about a real one";

struct Environment {
  std::string version;
  std::string date;
  std::string command;
  std::string device;  // "cpu" or "cuda"
  std::string device_name;
  std::int64_t device_bytes = 0;
  bool emulated = false;
  std::string dtype;
  std::optional<double> peak_flops;  // dense, of one card
  int ranks = 1;
  std::vector<std::string> hosts;
  int cores = 1;    // of rank 0's host
  int threads = 1;  // of a CPU rank
  std::vector<std::string> libraries;
  std::vector<std::string> fast_paths;  // that rank 0 took in some case
  bool nondeterministic = false;
  std::vector<std::string> notices;
};

struct Probes {
  std::vector<DeviceRates> devices;
  std::vector<LinkRates> links;
  std::optional<AllReduceRates> all_reduce;
};

// One point of the sweep. Two runs' figures may be compared where their cases are equal.
struct Case {
  std::string workload;
  ModelConfig model;
  std::int64_t seq = 1;
  std::int64_t microbatch_size = 1;
  std::string schedule;
  std::optional<int> chunks;
  int ranks = 1;
  int replicas = 1;
  int microbatches = 1;
  std::string strategy;  // such as "data parallel", where the cases share one batch

  bool operator==(const Case&) const = default;

  double tokens_per_step() const {
    return static_cast<double>(seq) * microbatch_size * microbatches * replicas;
  }
  // The schedule, with the chunks and replicas where they were chosen.
  std::string layout_name() const;
};

struct Measurement {
  int devices = 1;  // fewer than the ranks only where they share GPUs
  double flops_per_token = 0;
  int warmup_steps = 0;
  std::vector<double> step_seconds;  // one or more
  double loss = 0;                   // at the last step
  double makespan_bubble = 0;
  double span_bubble = 0;
  std::vector<double> split;  // blocks on each stage
  std::vector<std::int64_t> peak_bytes;
  std::vector<StepSummary::Rank> rank_seconds;
};

struct Row {
  Case what;
  std::optional<Measurement> measured;
  std::string reason;  // why not, otherwise
};

struct Results {
  Environment environment;
  Probes probes;
  std::vector<Row> rows;
};

struct Figures {
  double median_seconds = 0;
  // From the 10th to the 90th percentile of the step time, over its median. None for one step.
  std::optional<double> spread;
  double tokens_per_second = 0;
  double tokens_per_second_per_device = 0;
  std::optional<double> mfu;            // the model's FLOP/s over the cards' dense peak
  std::optional<double> product_share;  // and over the ranks' measured matrix-product rate
};

// None for a case that did not run.
std::optional<Figures> figures_of(const Results& results, const Row& row);

// An environment as labelled lines of text, always with the same labels.
struct Fact {
  std::string label;
  std::string text;
};
std::vector<Fact> facts_of(const Environment& environment);

}  // namespace stagecraft::throughput
