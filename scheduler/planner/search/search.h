#pragma once

#include <cstdint>
#include <vector>

#include "scheduler/planner/budget.h"
#include "scheduler/planner/problem.h"
#include "scheduler/planner/search/starts.h"
#include "scheduler/planner/search/sweeper.h"

namespace stagecraft::planner {

// Improves the starting tables by simulated annealing. In each pass, every candidate gets one round
// of sweeps. After a pass the worse half of the candidates is dropped, and the rounds grow longer.
// A Search shares no state with others. The problem must outlive it.
class Search {
 public:
  // At least one of the starts must fit in memory.
  Search(const Problem& problem, std::vector<Start> starts, std::uint64_t seed);

  // Goes on until the budget is spent or the best table meets the bound.
  void run(Budget& budget, double bound);
  // Takes a table that was found elsewhere, if it is better than the best so far.
  void offer(const Start& found);

  // The best table so far, under the name of the start from which it was derived.
  const Start& best() const { return best_; }

 private:
  void anneal(Start& candidate, Budget& budget, double bound);
  void polish(Budget& budget);
  void begin_pass();

  const Problem& problem_;
  Random random_;
  Sweeper sweeper_;
  Start best_;
  std::vector<Start> candidates_;  // the best table derived from each start
  std::size_t next_candidate_ = 0;
  int cold_passes_ = 0;
  int sweeps_;  // the number of sweeps in a round
};

// The same table, without the offloads and the BW ops that its memory limits do not need. If that
// would make it slower, the table is returned unchanged.
Table simplified(const Table& table, const Problem& problem, const Budget& budget);

}  // namespace stagecraft::planner
