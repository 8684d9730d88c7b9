#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/training/prepared_run.h"

// SSDTrain's recompute-offload-keep curve: model throughput against peak activation memory.
namespace stagecraft::curve {

// A strategy says what becomes of the activations between a forward and its backward: they are
// kept, recomputed, offloaded, or partly recomputed and partly offloaded.
std::vector<std::string> strategy_names();

struct Sweep {
  std::vector<std::string> strategies = {"keep", "selective", "full", "host", "ssd"};
  std::vector<int> microbatch_sizes;  // by default, the run's own size and up to three halvings
  int steps = 3;                      // timed steps of a strategy in each round
  int rounds = 2;                     // the strategies take turns, so that drift affects all alike
};

struct Point {
  std::string strategy;
  int microbatch_size = 1;
  std::string failure;                // why the point could not run; it then has no figures
  std::int64_t activation_bytes = 0;  // on the fullest rank
  double step_seconds = 0;            // the median, of the slowest rank
  double tokens_per_second = 0;
  double flops_per_second = 0;  // of one rank, not counting recomputation
};

// A point for each microbatch size and strategy. All ranks call this together. Throws AgreedFailure
// if no point can run.
std::vector<Point> measure(ProcessGroup& group, const Compute& compute, RunDescription description,
                           const Sweep& sweep);

std::string csv_of(const std::vector<Point>& points);
std::string svg_of(const std::vector<Point>& points, const std::string& title);

}  // namespace stagecraft::curve
