// PipeOffload: generalised interleaving, with selective offload of a rank's first chunks, whose
// activations are held longest.

#include <algorithm>
#include <cmath>
#include <utility>

#include "scheduler/evaluate.h"
#include "scheduler/generators/generators.h"
#include "scheduler/generators/offloads.h"

namespace stagecraft::generators {
namespace {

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

// Tries tables, and returns the fastest that is within the limit. On a tie it keeps the earlier
// one.
Table fit_to_limit(const Problem& problem, double limit) {
  Table best;
  double best_makespan = kInfinity;
  double least_peak = kInfinity;
  const auto offer = [&](Table table) {
    const Evaluation result = evaluate(table, problem.costs);
    const double peak = std::ranges::max(result.peak_memory);
    least_peak = std::min(least_peak, peak);
    if (!fits(peak, limit) || result.makespan >= best_makespan) return;
    best_makespan = result.makespan;
    best = std::move(table);
  };
  const auto try_order = [&](int round_size, int depth) {
    if (problem.should_stop()) return;
    const Table plain = generalised_interleaving(problem, round_size, depth);
    Timeline timeline;
    const double unhindered = evaluate(plain, problem.costs, &timeline).makespan;
    const auto can_win = [&] { return unhindered < best_makespan && !problem.should_stop(); };
    if (can_win()) offer(hide_offloads(problem, plain, limit));
    if (can_win()) offer(hide_offloads(problem, plain, 0));
    for (const double count : chunk_counts(problem)) {
      const OffloadFilter chosen = first_chunks(problem, count);
      for (int lead = kLongestLead; lead >= 0 && can_win(); --lead) {
        offer(with_forced_offloads(plain, timeline, problem.costs, chosen, lead));
      }
    }
  };

  const int ranks = problem.ranks;
  for (const int round_size : descending(ranks, problem.chunks == 1 ? ranks : (ranks + 1) / 2)) {
    try_order(round_size, ranks);
  }
  // If none of the paper's variants fits, a shorter warm-up lets fewer microbatches into the
  // pipeline.
  for (const int depth : descending(ranks, 1)) {
    if (depth < ranks && best.rows.empty()) try_order((depth + 1) / 2, depth);
  }
  if (best.rows.empty()) refuse_memory_limit(limit, least_peak);
  return best;
}

}  // namespace

Table pipeoffload(const Problem& problem) {
  if (problem.memory_limit || problem.costs.can_offload()) check_size_for_fitting(problem);
  if (problem.memory_limit) return fit_to_limit(problem, *problem.memory_limit);
  Table plain = generalised_interleaving(problem, problem.ranks, problem.ranks);
  return problem.costs.can_offload() ? hide_offloads(problem, plain, 0) : std::move(plain);
}

}  // namespace stagecraft::generators
