#pragma once

#include <array>
#include <string>
#include <vector>

#include "runtime/measure/benchmark/results.h"

namespace stagecraft::benchmark {

// What changed between two runs of the benchmark.
struct Diff {
  struct Match {
    Case what;
    Throughput before;
    Throughput after;

    double ratio() const { return after.tokens_per_second / before.tokens_per_second; }
    // "faster" or "slower" if the ratio is further from 1 than both spreads. Otherwise "within the
    // spread", or "too few steps to tell".
    const char* change() const;
  };
  struct Unmatched {
    Case what;
    std::string why;
  };

  bool emulated = false;  // whether either run was
  std::vector<Match> matches;
  std::vector<Unmatched> unmatched;
  // Each fact that changed, as its label, its text before and its text after.
  std::vector<std::array<std::string, 3>> environment;
};

Diff diff_of(const Results& before, const Results& after);
std::string json_of(const Diff& diff);

}  // namespace stagecraft::benchmark
