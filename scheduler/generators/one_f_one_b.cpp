// The schedules in which a rank warms up with some forwards, and then alternates one forward with
// one backward. Stage s is on rank s mod ranks.

#include <algorithm>
#include <functional>

#include "scheduler/generators/generators.h"

namespace stagecraft::generators {
namespace {

using ByRank = std::function<int(int rank)>;

struct Visit {
  int chunk;
  int microbatch;
};

// Rounds differ in size by one at most, and the larger come first.
std::vector<Visit> visits_in_order(const Problem& problem, int rounds) {
  std::vector<Visit> visits;
  for (int round = 0, first = 0; round < rounds; ++round) {
    const int size = (problem.microbatches + rounds - 1 - round) / rounds;
    for (int chunk = 0; chunk < problem.chunks; ++chunk) {
      for (int i = 0; i < size; ++i) visits.push_back({chunk, first + i});
    }
    first += size;
  }
  return visits;
}

// The microbatches are cut into rounds of about `round_size`, each of which visits every chunk in
// turn. A rank warms up with the first round's forwards on all but its last chunk, and with
// `more_warmup` further ones. `w_lag` is how many other B ops come between a B and its W. Without
// it, backwards are BW.
Table alternate(const Problem& problem, int round_size, const ByRank& more_warmup,
                const ByRank& w_lag = {}) {
  const int rounds = std::max(1, problem.microbatches / round_size);
  const int earlier_chunks = (problem.chunks - 1) * ((problem.microbatches + rounds - 1) / rounds);
  const std::vector<Visit> visits = visits_in_order(problem, rounds);
  const int count = static_cast<int>(visits.size());
  const bool split = static_cast<bool>(w_lag);
  Table table = problem.empty_table();
  for (int rank = 0; rank < problem.ranks; ++rank) {
    std::vector<Op>& row = table.rows[rank];
    row.reserve((split ? 3 : 2) * visits.size());
    const auto add = [&](OpKind kind, int i) {
      if (i < 0 || i >= count) return;
      const int chunk = kind == OpKind::F ? visits[i].chunk : problem.chunks - 1 - visits[i].chunk;
      row.push_back({chunk * problem.ranks + rank, visits[i].microbatch, kind});
    };
    const int warmup = std::min(earlier_chunks + more_warmup(rank), count);
    const int lag = split ? std::min(w_lag(rank), count) : 0;
    for (int i = -warmup; i < count + lag; ++i) {
      add(OpKind::F, i + warmup);
      add(split ? OpKind::B : OpKind::BW, i);
      if (split) add(OpKind::W, i - lag);
    }
  }
  return table;
}

// A rank's warm-up has `depth` forwards for each rank after it. Rounds are at least as long as the
// pipeline, so that a round's first microbatch is back on rank 0 by the time its last has left.
Table looped(const Problem& problem, int depth, const ByRank& w_lag = {}) {
  const auto more_warmup = [&](int rank) { return depth * (problem.ranks - 1 - rank); };
  return alternate(problem, problem.ranks, more_warmup, w_lag);
}

// A later rank has a shorter warm-up, and uses the memory that this saves to delay its W ops.
Table zero_bubble(const Problem& problem, int depth) {
  return looped(problem, depth, [=](int rank) { return depth * rank; });
}

}  // namespace

Table looped_bfs(const Problem& problem) {
  return alternate(problem, problem.microbatches, [&](int) { return problem.microbatches; });
}

Table one_f_one_b(const Problem& problem) { return looped(problem, 1); }
Table interleaved(const Problem& problem) { return looped(problem, 2); }
Table interleaved_zb(const Problem& problem) { return zero_bubble(problem, 1); }
Table zb_h2(const Problem& problem) { return zero_bubble(problem, 2); }

Table generalised_interleaving(const Problem& problem, int round_size, int depth) {
  const auto more_warmup = [&](int rank) {
    const std::int64_t later_ranks = problem.ranks - 1 - rank;
    return static_cast<int>(((later_ranks + 1) * depth - 1) / problem.ranks);
  };
  return alternate(problem, round_size, more_warmup, [](int) { return 0; });
}

}  // namespace stagecraft::generators
