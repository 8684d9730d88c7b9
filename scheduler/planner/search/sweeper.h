#pragma once

#include <functional>
#include <queue>
#include <utility>
#include <vector>

#include "scheduler/planner/random.h"
#include "scheduler/planner/search/row_memory.h"
#include "scheduler/planner/search/soft_paths.h"

namespace stagecraft::planner {

// Anneals a table in sweeps. A sweep computes the cells' times from first to last. Just before it
// times a cell, it tries changes to that cell and the next few in its row. At that moment the heads
// before the cell are up to date, and nothing after it has changed since the tails were computed
// (see SoftPaths). Judging a change therefore takes a time that does not grow with the table. A
// change that touches no nearly critical path barely affects the soft maximum.
class Sweeper {
 public:
  Sweeper(const Problem& problem, std::uint64_t seed);
  Sweeper(const Sweeper&) = delete;  // its rows point into it
  Sweeper& operator=(const Sweeper&) = delete;

  // Returns false if some row fits in memory only thanks to idle time. Such a table cannot be
  // swept.
  bool load(const Table& table);
  Table table() const;
  int cells() const { return static_cast<int>(order_.size()); }

  // Runs one sweep. `softness` is in mean op times. A change that raises the soft maximum by heat *
  // softness is accepted with probability 1/e. Returns the new table's score, which takes each
  // row's memory and channel by itself, and so is only an estimate with offloads.
  Score sweep(double softness, double heat);

 private:
  struct Rank {
    MemoryRow row;
    std::vector<SoftPaths::Lanes> tails;  // before each cell, and after the last
    SoftPaths::Lanes heads;               // before `next`
    int next = 0;
    bool is_waiting = false;  // for an input
    double first_start = 0;
    double compute_free = 0;
    double channel_free = 0;
  };
  using Turn = std::pair<double, int>;  // a time, and a rank

  Score run_forward(bool changes);
  void run_backward();
  bool has_input(const Op& op) const;
  void queue(int index);
  void time_next(int index);
  void try_rotation(Rank& rank);
  void try_edit(Rank& rank);
  void try_replacing(Rank& rank, int count);

  const Problem& problem_;
  MemoryRules rules_;
  SoftPaths paths_;
  Random random_;
  double unit_;
  int window_;
  bool has_edits_ = false;  // whether propose_edit can fuse or offload on any stage
  std::vector<double> rank_starts_;

  std::vector<Rank> ranks_;
  std::vector<int> order_;           // the rank of each cell, in the order of the latest sweep
  std::vector<double> ends_;         // by slot; negative until the op is timed
  std::vector<double> reloaded_at_;  // by slot
  std::priority_queue<Turn, std::vector<Turn>, std::greater<>> turns_;
  double total_ = 0;  // the soft maximum over all paths
  double heat_ = 0;
  std::vector<Op> proposal_;
};

}  // namespace stagecraft::planner
