#pragma once

#include <string>
#include <vector>

#include "launch/commands/bench/results.h"

namespace stagecraft::throughput {

enum class Verdict : std::uint8_t { faster, slower, within_spread, unknown_spread };
const char* name_of(Verdict verdict);

struct Comparison {
  struct Match {
    Case what;
    Figures before;
    Figures after;
    double ratio;     // of tokens/s, after over before
    Verdict verdict;  // by whether the ratio is further from 1 than the larger of the two spreads
  };
  struct Unmatched {
    Case what;
    std::string why;
  };
  struct Difference {
    std::string label;
    std::string before;
    std::string after;
  };

  bool emulated = false;  // either run was
  std::vector<Match> matches;
  std::vector<Unmatched> unmatched;
  std::vector<Difference> differences;  // between the environments
};

Comparison compare(const Results& before, const Results& after);

}  // namespace stagecraft::throughput
