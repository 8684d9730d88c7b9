#include "scheduler/planner/bounds.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <span>

#include "scheduler/generators/generators.h"

namespace stagecraft::planner {
namespace {

// Computes the earliest time by which a rank could finish a set of ops, given their earliest
// starts, if it were allowed to interrupt one op for another.
class BusyTime {
 public:
  void add(double start, double duration) {
    auto own = std::ranges::lower_bound(stretches_, start, {}, &Stretch::end);
    if (own == stretches_.end() || own->start > start) own = stretches_.insert(own, {start, start});
    own->end += duration;
    auto next = std::next(own);
    for (; next != stretches_.end() && next->start <= own->end; ++next) {
      own->end += next->end - next->start;
    }
    stretches_.erase(std::next(own), next);
  }
  double end() const { return stretches_.empty() ? 0 : stretches_.back().end; }

 private:
  struct Stretch {
    double start;
    double end;
  };
  std::vector<Stretch> stretches_;
};

int how_many_fit(double room, double each, int most) {
  if (each == 0 || generators::fits(each * most, room)) return most;
  return std::max(0, static_cast<int>(std::max(0.0, room) / each + 1e-6));
}

// Bounds each op's start from below. An op starts after its input arrives, and after its rank has
// run all the ops that must precede it. Those are the same pass of earlier microbatches, the
// earlier passes of its own microbatch, and the backwards that free memory for a forward.
class EarliestStarts {
 public:
  explicit EarliestStarts(const Problem& problem)
      : problem_(problem), own_(problem.stages_by_rank()), starts_(problem.forwards()) {
    const int all = problem.microbatches;
    std::vector<double> held(problem.ranks());  // by one microbatch, up to this stage
    for (int stage = 0; stage < problem.stages(); ++stage) {
      const StageCost& cost = problem.costs.of(stage);
      const int rank = problem.rank_of[stage];
      const double limit = problem.limits[rank];
      const double kept = problem.may_offload(stage) ? 0 : cost.held_after_f;
      const int own = std::max(1, how_many_fit(limit, held[rank] += kept, all));
      before_b_.push_back(stage == 0 ? own : std::min(own, before_b_.back()));
      // A microbatch that is between its B and its W holds at least this much.
      const double least = std::min(cost.held_after_f, cost.held_after_b);
      const int past_b = how_many_fit(limit - cost.held_after_f, least, all);
      before_w_.push_back(1 + past_b + (kept > 0 ? 0 : before_b_.back()));
    }
  }

  std::vector<std::array<double, 3>> run() {
    const int stages = problem_.stages();
    constexpr std::int64_t kMostAdditions = 1 << 21;
    const bool counts_others =
        std::int64_t{9} * problem_.forwards() * own_[0].size() <= kMostAdditions;
    busy_.resize(stages);
    for (int microbatch = 0; microbatch < problem_.microbatches; ++microbatch) {
      double ready = 0;
      for (int stage = 0; stage < stages; ++stage) {
        ready = bound_op(stage, microbatch, kF, ready, counts_others);
        if (stage + 1 < stages) ready += problem_.hop(stage);
      }
      for (int stage = stages - 1; stage >= 0; --stage) {
        ready = bound_op(stage, microbatch, kB, ready, counts_others);
        bound_op(stage, microbatch, kW, ready, counts_others);
        if (stage > 0) ready += problem_.hop(stage - 1);
      }
    }
    return std::move(starts_);
  }

 private:
  // Before this `pass` of `stage` can run microbatch m, the `other_pass` of stage `other` must have
  // run microbatch m - lag.
  int lag(int stage, int pass, int other, int other_pass) const {
    if (stage == other && pass == other_pass) return 1;
    if (other_pass == kW) {
      if (stage == other && pass == kF) return before_w_[other];
      return before_w_[other] + (pass == kF && other > stage ? before_b_[stage] : 0);
    }
    if (other_pass == kF) return pass != kF || other < stage ? 0 : before_b_[stage];
    if (pass == kF) return before_b_[std::min(stage, other)];
    return other >= stage ? 0 : before_b_[other];
  }

  // Records the op's earliest start, and returns its earliest end.
  double bound_op(int stage, int microbatch, int pass, double ready, bool counts_others) {
    BusyTime& busy = busy_[stage].at(pass);
    const std::array alone = {stage};
    for (const int other :
         counts_others ? std::span<const int>(own_[problem_.rank_of[stage]]) : alone) {
      for (const int other_pass : {kF, kB, kW}) {
        const int earlier = microbatch - lag(stage, pass, other, other_pass);
        if (earlier < 0) continue;
        busy.add(starts_[problem_.activation({other, earlier})].at(other_pass),
                 problem_.costs.of(other).time(kPasses.at(other_pass)));
      }
    }
    const double start = std::max(ready, busy.end());
    starts_[problem_.activation({stage, microbatch})].at(pass) = start;
    return start + problem_.costs.of(stage).time(kPasses.at(pass));
  }

  const Problem& problem_;
  std::vector<std::vector<int>> own_;
  // For each stage, the most microbatches that can be between their F and their B at once, and the
  // most that can be between their F and their W.
  std::vector<int> before_b_;
  std::vector<int> before_w_;
  std::vector<std::array<BusyTime, 3>> busy_;
  std::vector<std::array<double, 3>> starts_;
};

// The most time that a rank can spend on forwards before its first backward.
double longest_warmup(const Problem& problem, const std::vector<int>& own) {
  const int all = problem.microbatches;
  const double limit = problem.limits[problem.rank_of[own[0]]];
  if (const StageCost& cost = problem.costs.of(0);
      own == std::vector{0} && cost.f > 0 && cost.time(OpKind::Offload) > 0) {
    // These forwards have no input, and so run back to back, however far the channel falls behind.
    const auto held_at_last_of = [&](int count) {
      const double freed = std::floor((count - 2) * cost.f / cost.time(OpKind::Offload) + 1e-6);
      return (count - std::clamp(freed, 0.0, count - 1.0)) * cost.held_after_f;
    };
    int count = 1;
    while (count < all && generators::fits(held_at_last_of(count + 1), limit)) ++count;
    return count * cost.f;
  }
  double whole = 0;
  double time_per_memory = 0;
  for (const int stage : own) {
    const StageCost& cost = problem.costs.of(stage);
    whole += all * cost.f;
    const bool is_free = problem.may_offload(stage) || cost.held_after_f == 0;
    time_per_memory = std::max(time_per_memory, is_free ? kInfinity : cost.f / cost.held_after_f);
  }
  if (time_per_memory == kInfinity || limit == kInfinity) return whole;
  return std::min(whole, limit * time_per_memory);
}

// The most work that a rank can have left after its last forward, which is the backward work of the
// activations that fit in its memory.
double longest_cooldown(const Problem& problem, const std::vector<int>& own) {
  const int all = problem.microbatches;
  const double limit = problem.limits[problem.rank_of[own[0]]];
  double time_per_memory = 0;
  for (const int stage : own) {
    const StageCost& cost = problem.costs.of(stage);
    if (problem.may_offload(stage) || cost.held_after_f == 0 || cost.held_after_b == 0 ||
        limit == kInfinity) {
      return kInfinity;
    }
    time_per_memory = std::max(
        {time_per_memory, (cost.b + cost.w) / cost.held_after_f, cost.w / cost.held_after_b});
  }
  if (own.size() > 1) return limit * time_per_memory;
  const StageCost& cost = problem.costs.of(own[0]);
  double longest = cost.b + cost.w;
  for (int whole = how_many_fit(limit, cost.held_after_f, all); whole > 0; --whole) {
    const int halves =
        how_many_fit(limit - whole * cost.held_after_f, cost.held_after_b, all - whole);
    longest = std::max(longest, whole * (cost.b + cost.w) + halves * cost.w);
  }
  return longest;
}

// Bounds a rank's end by its work plus two waits: one for the first microbatch to come back for its
// backward, and one for the last microbatch to do so.
double end_with_idle_ends(const Problem& problem, const std::vector<int>& own, double work,
                          const std::vector<double>& forwards,
                          const std::vector<double>& backwards) {
  double all_forwards = 0;
  for (const int stage : own) all_forwards += problem.microbatches * problem.costs.of(stage).f;
  const double warmup = longest_warmup(problem, own);
  const double end = backwards[own.back()] + work - warmup;
  if (generators::fits(all_forwards, warmup)) return end;  // the two waits may overlap
  const double last_trip = backwards[own[0]] + problem.costs.of(own[0]).time(OpKind::BW) -
                           forwards[own.back()] - problem.costs.of(own.back()).f;
  return end + std::max(0.0, last_trip - longest_cooldown(problem, own));
}

// Bounds a rank's span by memory. The limit times the span must cover the sum of each activation's
// size times its lifetime. An offload shortens a lifetime, but the channel must make the copies
// within the same span.
double span_from_memory(const Problem& problem, const std::vector<int>& own,
                        const std::vector<double>& forwards, const std::vector<double>& backwards) {
  const double limit = problem.limits[problem.rank_of[own[0]]];
  if (limit == 0 || limit == kInfinity) return 0;
  double area = 0;
  double most_saved = 0;
  double saved_per_time = 0;  // memory x time saved for each unit of channel time
  for (const int stage : own) {
    const StageCost& cost = problem.costs.of(stage);
    const double unused = backwards[stage] - forwards[stage] - cost.f;
    area += cost.held_after_f * (cost.f + unused + cost.b) +
            std::min(cost.held_after_f, cost.held_after_b) * cost.w;
    const double trip = 2 * cost.time(OpKind::Offload);
    if (!problem.may_offload(stage) || unused <= trip) continue;
    most_saved += cost.held_after_f * (unused - trip);
    saved_per_time =
        std::max(saved_per_time, trip > 0 ? cost.held_after_f * (unused - trip) / trip : kInfinity);
  }
  return problem.microbatches *
         std::max((area - most_saved) / limit, area / (limit + saved_per_time));
}

}  // namespace

Bounds lower_bounds(const Problem& problem) {
  Bounds bounds = {.starts = EarliestStarts(problem).run()};
  const std::vector<double> forwards = problem.earliest_starts(OpKind::F);
  const std::vector<double> backwards = problem.earliest_starts(OpKind::B);
  const bool is_span = problem.objective == Objective::Span;
  const bool starts_are_known = !is_span || problem.has_fixed_starts();
  for (const std::vector<int>& own : problem.stages_by_rank()) {
    double work = 0;
    BusyTime busy;
    for (int microbatch = 0; microbatch < problem.microbatches; ++microbatch) {
      for (const int stage : own) {
        for (const int pass : {kF, kB, kW}) {
          const double duration = problem.costs.of(stage).time(kPasses.at(pass));
          busy.add(bounds.starts[problem.activation({stage, microbatch})].at(pass), duration);
          work += duration;
        }
      }
    }
    const double start = forwards[own[0]];
    const double end =
        std::max({busy.end(), end_with_idle_ends(problem, own, work, forwards, backwards),
                  start + span_from_memory(problem, own, forwards, backwards)});
    const double bound = starts_are_known ? end - (is_span ? start : 0) : work;
    bounds.objective = std::max(bounds.objective, bound);
  }
  bounds.objective = tighten(bounds.objective, problem);
  return bounds;
}

double tighten(double bound, const Problem& problem) {
  const double safe = bound * (1 - 1e-10);
  const std::optional<double> quantum = problem.time_quantum();
  return quantum ? std::ceil(safe / *quantum) * *quantum : safe;
}

}  // namespace stagecraft::planner
