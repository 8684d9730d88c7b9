#include "scheduler/planner/search/sweeper.h"

#include <algorithm>
#include <cmath>

#include "scheduler/planner/search/edits.h"

namespace stagecraft::planner {
namespace {

constexpr int kWindow = 4;  // the most cells in a rotation
constexpr int kWindowWithOffloads = 6;
constexpr int kCellsPerEdit = 3;
constexpr double kLongestLookahead = 3;  // in mean op times

// How much a change raises the sum over all paths, as the logarithm of new sum / old sum. The
// arguments are the logarithms of the changed paths' sum before and after, as shares of the old
// sum.
double rise_of_total(double old_share, double new_share) {
  constexpr double kNegligible = -10;
  constexpr double kAllButRounding = -1e-3;
  if (std::max(old_share, new_share) < kNegligible || old_share == new_share) return 0;
  if (old_share > kAllButRounding) return new_share;
  return std::log(1 - std::exp(old_share) + std::exp(new_share));
}

}  // namespace

Sweeper::Sweeper(const Problem& problem, std::uint64_t seed)
    : problem_(problem),
      rules_(problem),
      paths_(problem, rules_),
      random_(seed),
      unit_(problem.mean_op_time()),
      window_(problem.may_offload() ? kWindowWithOffloads : kWindow),
      rank_starts_(problem.rank_starts()),
      ends_(2 * problem.forwards()),
      reloaded_at_(ends_.size()) {
  for (int stage = 0; stage < problem.stages(); ++stage) {
    has_edits_ = has_edits_ || problem.may_offload(stage) || problem.b_takes_memory(stage);
  }
}

bool Sweeper::load(const Table& table) {
  ranks_.clear();
  for (int index = 0; index < table.ranks(); ++index) {
    ranks_.push_back({MemoryRow(rules_, index, table.rows[index])});
    if (!ranks_.back().row.fits()) return false;
  }
  run_forward(false);
  return true;
}

Table Sweeper::table() const {
  Table table = problem_.empty_table();
  for (int index = 0; index < table.ranks(); ++index) table.rows[index] = ranks_[index].row.cells();
  return table;
}

Score Sweeper::sweep(double softness, double heat) {
  paths_.set_softness(softness * unit_);
  heat_ = heat;
  run_backward();
  return run_forward(true);
}

void Sweeper::run_backward() {
  for (int index = 0; index < problem_.ranks(); ++index) {
    Rank& rank = ranks_[index];
    rank.tails.resize(rank.row.cells().size() + 1);
    rank.tails.back() = {problem_.objective == Objective::Span ? -rank_starts_[index] : 0};
  }
  for (std::size_t place = order_.size(); place-- > 0;) {
    Rank& rank = ranks_[order_[place]];
    const int column = --rank.next;
    paths_.pass_backward(rank.row.cells()[column], rank.tails[column] = rank.tails[column + 1]);
  }
  total_ = ranks_[problem_.rank_of[0]].tails[0].compute;
}

Score Sweeper::run_forward(bool changes) {
  order_.clear();
  std::ranges::fill(ends_, -1);
  for (Rank& rank : ranks_) {
    rank.heads = {};
    rank.compute_free = rank.channel_free = 0;
    rank.is_waiting = true;
  }
  ranks_[problem_.rank_of[0]].heads.compute = 0;
  queue(problem_.rank_of[0]);
  while (!turns_.empty()) {
    const int index = turns_.top().second;
    turns_.pop();
    Rank& rank = ranks_[index];
    const std::vector<Op>& cells = rank.row.cells();
    do {
      if (changes) {
        if (has_edits_ && random_.one_in(kCellsPerEdit)) try_edit(rank);
        // An edit that drops an offload can bring up an op whose input is not timed yet.
        if (!has_input(cells[rank.next])) break;
        try_rotation(rank);
      }
      time_next(index);
    } while (rank.next < std::ssize(cells) && !is_compute(cells[rank.next].kind));
    queue(index);
  }
  double makespan = 0;
  double span = 0;
  for (const Rank& rank : ranks_) {
    makespan = std::max(makespan, rank.compute_free);
    span = std::max(span, rank.compute_free - rank.first_start);
  }
  return score_of(makespan, span, problem_.objective);
}

bool Sweeper::has_input(const Op& op) const {
  const int input = paths_.op_class(op).input;
  return input == 0 || ends_[paths_.slot(op) + input] >= 0;
}

// Queues a rank's next turn. The turn comes a little after the rank's next op would end, so that by
// then the inputs of the ops that could take its place have been timed.
void Sweeper::queue(int index) {
  Rank& rank = ranks_[index];
  rank.is_waiting = false;
  if (rank.next == std::ssize(rank.row.cells())) return;
  const Op& op = rank.row.cells()[rank.next];
  rank.is_waiting = !has_input(op);
  if (rank.is_waiting) return;
  const SoftPaths::OpClass& own = paths_.op_class(op);
  const double arrival = own.input == 0 ? 0 : ends_[paths_.slot(op) + own.input];
  const double end = std::max(rank.compute_free, arrival) + own.duration;
  turns_.emplace(end + kLongestLookahead * unit_ * random_.uniform(), index);
}

void Sweeper::time_next(int index) {
  Rank& rank = ranks_[index];
  const Op& op = rank.row.cells()[rank.next++];
  order_.push_back(index);
  paths_.pass_forward(op, rank.heads);

  const SoftPaths::OpClass& own = paths_.op_class(op);
  const int slot = paths_.slot(op);
  if (!is_compute(op.kind)) {
    rank.channel_free = std::max(rank.channel_free, rank.compute_free) + own.duration;
    reloaded_at_[slot] = rank.channel_free;
    return;
  }
  double start = std::max(rank.compute_free, std::exchange(reloaded_at_[slot], 0));
  if (own.input != 0) start = std::max(start, ends_[slot + own.input] + problem_.costs.latency);
  if (rank.next == 1) rank.first_start = start;
  rank.compute_free = start + own.duration;
  if (own.output == 0) return;
  ends_[slot] = rank.compute_free;
  const int receiver = problem_.rank_of[op.stage + (own.output > 0 ? 1 : -1)];
  if (ranks_[receiver].is_waiting) queue(receiver);
}

// Rotates only cells whose inputs have all been timed. Such cells cannot depend on each other
// through another rank, so no order of them can deadlock.
void Sweeper::try_rotation(Rank& rank) {
  const std::span rest = std::span(rank.row.cells()).subspan(rank.next);
  const int most = std::min<int>(window_, std::ssize(rest));
  int ready = 1;
  while (ready < most && has_input(rest[ready])) ++ready;
  try_replacing(rank, propose_rotation(rest.first(ready), random_, proposal_));
}

// An edit may reach cells whose inputs still have the previous sweep's heads, so its effect is only
// estimated.
void Sweeper::try_edit(Rank& rank) {
  try_replacing(rank, propose_edit(rank.row.cells(), rank.next, problem_, /*fuses_to_delay=*/false,
                                   random_, proposal_));
}

void Sweeper::try_replacing(Rank& rank, int count) {
  if (count == 0) return;
  const int first = rank.next;
  const SoftPaths::Lanes after = rank.tails[first + count];
  const double softness = paths_.softness();
  const double old_paths =
      paths_.through(std::span(rank.row.cells()).subspan(first, count), rank.heads, after);
  const double new_paths = paths_.through(proposal_, rank.heads, after);

  total_ = std::max(total_, old_paths);
  const double new_share = (new_paths - total_) / softness;
  constexpr double kHopeless = 12;
  if (new_share > kHopeless * std::max(heat_, 1.0)) return;
  const double rise = rise_of_total((old_paths - total_) / softness, new_share);
  if (rise > 0 && rise > -heat_ * std::log(random_.uniform())) return;
  if (!rank.row.replace(first, count, proposal_)) return;

  total_ += softness * rise;
  const int size = static_cast<int>(proposal_.size());
  const auto place = rank.tails.begin() + first;
  if (size > count) rank.tails.insert(place, size - count, {});
  if (size < count) rank.tails.erase(place, place + count - size);
  for (int column = first + size - 1; column >= first; --column) {
    paths_.pass_backward(proposal_[column - first], rank.tails[column] = rank.tails[column + 1]);
  }
}

}  // namespace stagecraft::planner
