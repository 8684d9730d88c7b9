// The schedules in which a rank warms up with some forwards, and then alternates one forward with
// one backward. Stage s is on rank s mod ranks.

#include <algorithm>
#include <functional>

#include "scheduler/generators/generators.h"

namespace stagecraft::generators {
namespace {

using ByRank = std::function<int(int rank)>;

struct Pattern {
  int rounds = 1;  // the microbatches are cut into rounds, each of which visits every chunk in turn
  ByRank warmup;   // forwards before the first pair of a forward and a backward
  // How many other B ops come between a B and its W. If this is not set, backwards are BW.
  ByRank w_lag;
};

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

Table alternate(const Problem& problem, const Pattern& pattern) {
  const std::vector<Visit> visits = visits_in_order(problem, pattern.rounds);
  const int count = static_cast<int>(visits.size());
  const bool split = static_cast<bool>(pattern.w_lag);
  Table table = problem.empty_table();
  for (int rank = 0; rank < problem.ranks; ++rank) {
    std::vector<Op>& row = table.rows[rank];
    row.reserve((split ? 3 : 2) * visits.size());
    const auto add = [&](OpKind kind, int i) {
      if (i < 0 || i >= count) return;
      const int chunk = kind == OpKind::F ? visits[i].chunk : problem.chunks - 1 - visits[i].chunk;
      row.push_back({chunk * problem.ranks + rank, visits[i].microbatch, kind});
    };
    const int warmup = std::min(pattern.warmup(rank), count);
    const int lag = split ? std::min(pattern.w_lag(rank), count) : 0;
    for (int i = -warmup; i < count + lag; ++i) {
      add(OpKind::F, i + warmup);
      add(split ? OpKind::B : OpKind::BW, i);
      if (split) add(OpKind::W, i - lag);
    }
  }
  return table;
}

// The number of forwards that a rank runs in the first round before it reaches its last chunk.
int forwards_of_earlier_chunks(const Problem& problem, int rounds) {
  return (problem.chunks - 1) * ((problem.microbatches + rounds - 1) / rounds);
}

// A rank's warm-up has `depth` forwards for each rank after it. Rounds are at least as long as the
// pipeline, so that a round's first microbatch is back on rank 0 by the time its last has left.
Pattern looped(const Problem& problem, int depth) {
  const int rounds = std::max(1, problem.microbatches / problem.ranks);
  const int earlier_chunks = forwards_of_earlier_chunks(problem, rounds);
  const int last = problem.ranks - 1;
  return {rounds, [=](int rank) { return earlier_chunks + depth * (last - rank); }};
}

// A later rank has a shorter warm-up, and uses the memory that this saves to delay its W ops.
Pattern zero_bubble(const Problem& problem, int depth) {
  Pattern pattern = looped(problem, depth);
  pattern.w_lag = [=](int rank) { return depth * rank; };
  return pattern;
}

}  // namespace

Table looped_bfs(const Problem& problem) {
  return alternate(problem, {.warmup = [&](int) { return problem.chunks * problem.microbatches; }});
}

Table gpipe(const Problem& problem) { return looped_bfs(problem); }
Table one_f_one_b(const Problem& problem) { return alternate(problem, looped(problem, 1)); }
Table interleaved(const Problem& problem) { return alternate(problem, looped(problem, 2)); }
Table interleaved_zb(const Problem& problem) { return alternate(problem, zero_bubble(problem, 1)); }
Table zb_h1(const Problem& problem) { return interleaved_zb(problem); }
Table zb_h2(const Problem& problem) { return alternate(problem, zero_bubble(problem, 2)); }

Table generalised_interleaving(const Problem& problem, int round_size, int depth) {
  const int rounds = std::max(1, problem.microbatches / round_size);
  const int earlier_chunks = forwards_of_earlier_chunks(problem, rounds);
  const auto warmup = [&](int rank) {
    const std::int64_t later_ranks = problem.ranks - 1 - rank;
    return earlier_chunks + static_cast<int>(((later_ranks + 1) * depth - 1) / problem.ranks);
  };
  return alternate(problem, {rounds, warmup, [](int) { return 0; }});
}

}  // namespace stagecraft::generators
