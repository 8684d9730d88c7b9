#pragma once

#include <cstdint>
#include <vector>

#include "scheduler/generators/generators.h"

namespace stagecraft::generators {

// Which op fills an idle gap when no B can. ForwardsFirst and WeightsFirst allow an F to run before
// its planned turn, and WeightsOnly does not.
enum class Filler : std::uint8_t { ForwardsFirst, WeightsFirst, WeightsOnly };

struct FillPolicy {
  double memory_limit;
  // The total time for which each rank may idle. While a rank has patience left, it sits out a gap
  // that is too short for any op. After that it overruns the gap: it runs an op that is too long,
  // and the planned op starts late.
  std::vector<double> patience;
  Filler filler = Filler::ForwardsFirst;
  // These keep overruns from delaying the first microbatch, which the end of the warm-up waits for,
  // or the last one, which the end of the step waits for.
  bool spare_first_microbatch = false;
  bool spare_last_microbatch = false;
  // Once a rank's first stage has no F left, the B ops of its last stage go before all others.
  bool hurry_cooldown = false;
};

struct Filled {
  Table table;
  std::vector<double> spans;  // by rank
  // For each rank, the least patience with which it would have made the same choices.
  std::vector<double> patience_used;
};

// Completes a planned order of ops by simulating it with the costs. While a rank's next planned op
// waits for its input, the rank runs a W, or a later op of the plan. A W that is not in the plan
// runs only in such a gap, or when its memory is needed. A B becomes a BW if there is no room for
// what it would hold until W.
//
// The plan must place stages by zigzag_rank, keep microbatches in order, and have no BW. The memory
// that it holds between F and B must fit the limit.
Filled fill_gaps(const Table& plan, const Problem& problem, const FillPolicy& policy);

}  // namespace stagecraft::generators
