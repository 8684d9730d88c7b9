// PipeOffload: generalised interleaving, with selective offload of a rank's first chunks, whose
// activations are held longest.

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "scheduler/evaluate.h"
#include "scheduler/generators/generators.h"
#include "scheduler/generators/offloads.h"

namespace stagecraft::generators {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr int kLongestLead = 4;

// A short list of values from `first` down to `last`. The steps are larger between larger values.
std::vector<int> descending(int first, int last) {
  constexpr int kStepsPerHalving = 6;
  std::vector<int> values;
  for (int value = first; value > last; value -= std::max(1, value / kStepsPerHalving)) {
    values.push_back(value);
  }
  values.push_back(last);
  return values;
}

// The numbers of chunks to try offloading, in ascending order. A fraction offloads that share of a
// chunk's microbatches. When the channel cannot carry a whole chunk, spreading the offloads evenly
// frees more memory than filling the channel in bursts.
std::vector<double> chunk_counts(const Problem& problem) {
  if (!problem.costs.can_offload()) return {};
  const std::vector<int> whole = descending(problem.chunks, 1);
  std::vector<double> counts(whole.begin(), whole.end());
  const StageCost& first = problem.costs.of(0);
  const double round_trip = 2 * first.time(OpKind::Offload) * problem.costs.ranks_per_channel;
  if (const double pace = first.f + first.b + first.w; round_trip > pace) {
    for (const double load : {1.0, 0.75, 0.5}) {
      counts.push_back(load * problem.chunks * pace / round_trip);
    }
  }
  std::ranges::sort(counts);
  return counts;
}

OffloadFilter first_chunks(const Problem& problem, double count) {
  return [count, ranks = problem.ranks](int stage, int microbatch) {
    const int chunk = stage / ranks;
    const double share = std::clamp(count - chunk, 0.0, 1.0);
    return std::ceil((microbatch + 1) * share) > std::ceil(microbatch * share);
  };
}

// Adds offloads that delay no op. Such offloads cannot affect another channel's ranks, so each
// channel chooses separately. It offloads the fewest chunks that bring its ranks' peak down to
// `enough`, or else the number that gives the lowest peak.
Table hide_offloads(const Problem& problem, const Table& plain, double enough) {
  const auto by_channel = [&](const Evaluation& result) {
    std::vector<double> peaks(problem.ranks);
    for (int rank = 0; rank < problem.ranks; ++rank) {
      double& peak = peaks[problem.costs.channel_of(rank)];
      peak = std::max({peak, result.peak_memory[rank], enough});
    }
    return peaks;
  };
  Timeline timeline;
  std::vector<double> lowest = by_channel(evaluate(plain, problem.costs, &timeline));
  Table best = plain;
  for (const double count : chunk_counts(problem)) {
    if (problem.should_stop()) break;
    Table table =
        with_hidden_offloads(plain, timeline, problem.costs, first_chunks(problem, count));
    const std::vector<double> peaks = by_channel(evaluate(table, problem.costs));
    for (int rank = 0; rank < problem.ranks; ++rank) {
      const int channel = problem.costs.channel_of(rank);
      if (!fits(lowest[channel], peaks[channel])) best.rows[rank] = std::move(table.rows[rank]);
    }
    std::ranges::transform(lowest, peaks, lowest.begin(), std::ranges::min);
  }
  return best;
}

// Tries tables, and keeps the fastest that is within the limit. On a tie it keeps the earlier one.
class Fitter {
 public:
  Fitter(const Problem& problem, double limit) : problem_(problem), limit_(limit) {}

  bool has_table() const { return makespan_ < kInfinity; }

  void try_order(int round_size, int depth) {
    if (problem_.should_stop()) return;
    const Table plain = generalised_interleaving(problem_, round_size, depth);
    Timeline timeline;
    const double unhindered = evaluate(plain, problem_.costs, &timeline).makespan;
    const auto can_win = [&] { return unhindered < makespan_ && !problem_.should_stop(); };
    if (can_win()) offer(hide_offloads(problem_, plain, limit_));
    if (can_win()) offer(hide_offloads(problem_, plain, 0));
    for (const double count : chunk_counts(problem_)) {
      for (int lead = kLongestLead; lead >= 0 && can_win(); --lead) {
        offer(with_forced_offloads(plain, timeline, problem_.costs, first_chunks(problem_, count),
                                   lead));
      }
    }
  }

  Table take() {
    if (!has_table()) refuse_memory_limit(limit_, least_);
    return std::move(best_);
  }

 private:
  void offer(Table table) {
    const Evaluation result = evaluate(table, problem_.costs);
    const double peak = std::ranges::max(result.peak_memory);
    least_ = std::min(least_, peak);
    if (!fits(peak, limit_) || result.makespan >= makespan_) return;
    makespan_ = result.makespan;
    best_ = std::move(table);
  }

  const Problem& problem_;
  double limit_;
  double least_ = kInfinity;
  double makespan_ = kInfinity;
  Table best_;
};

}  // namespace

Table pipeoffload(const Problem& problem) {
  const int ranks = problem.ranks;
  if (!problem.memory_limit && !problem.costs.can_offload()) {
    return generalised_interleaving(problem, ranks, ranks);
  }
  check_size_for_fitting(problem);
  if (!problem.memory_limit) {
    return hide_offloads(problem, generalised_interleaving(problem, ranks, ranks), 0);
  }
  Fitter fitter(problem, *problem.memory_limit);
  const int half = (ranks + 1) / 2;
  for (const int round_size : descending(ranks, problem.chunks == 1 ? ranks : half)) {
    fitter.try_order(round_size, ranks);
  }
  // If none of the paper's variants fits, a shorter warm-up lets fewer microbatches into the
  // pipeline.
  for (const int depth : descending(ranks, 1)) {
    if (depth < ranks && !fitter.has_table()) fitter.try_order((depth + 1) / 2, depth);
  }
  return fitter.take();
}

}  // namespace stagecraft::generators
