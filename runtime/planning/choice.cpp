#include "runtime/planning/choice.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <stdexcept>
#include <string_view>
#include <utility>

#include "comm/gather.h"
#include "runtime/description/run_description.h"
#include "runtime/planning/estimates.h"
#include "scheduler/evaluate.h"
#include "scheduler/files/table_file.h"
#include "scheduler/planner/planner.h"
#include "scheduler/schedules.h"

namespace stagecraft {
namespace {

// The candidates of a run that names no schedule, the simplest first. All give one rank's bits.
constexpr std::array kDefaults = {"1f1b", "zb-h1", "zb-1p", "interleaved-zb", "zb-v", "v-half"};
// Under `auto`, the planner reorders the ops of these schedules' placements.
constexpr std::array<std::string_view, 3> kPlacements = {"zb-h1", "zb-v", "interleaved-zb"};

struct Score {
  int candidate = 0;  // its place in the list that the ranks share out
  int rank = 0;       // that tried it
  double seconds = 0;
  std::int64_t bytes = 0;  // on the fullest rank
  bool fits = false;
};

// Under `auto`, simulated times within 0.2% count as equal, and the smaller layout wins.
bool is_better(const Score& one, const Score& other) {
  const auto order = [](const Score& score) {
    const double band = std::floor(std::log(score.seconds) / std::log(1.002));
    return std::pair(score.fits ? band : std::numeric_limits<double>::infinity(), score.bytes);
  };
  return order(one) < order(other);
}

// The first candidate sets the memory to keep within. It is 1F1B, unless the chunks or the split
// rule that out. A later one must be faster by more than the noise in the timings.
Score best_default(std::vector<Score> scores) {
  constexpr double kWorthwhile = 0.995;
  std::ranges::sort(scores, {}, &Score::candidate);
  const Score* best = nullptr;
  for (const Score& score : scores) {
    if (!score.fits || score.bytes > scores.front().bytes) continue;
    if (best == nullptr || score.seconds < kWorthwhile * best->seconds) best = &score;
  }
  return best != nullptr ? *best : std::ranges::min(scores, {}, &Score::bytes);
}

// The layouts that one rank has tried and kept, and the way in which all ranks adopt one of them.
class Contest {
 public:
  struct Entry {
    Score score;
    Layout layout;
  };

  Contest(ProcessGroup& group, const Model& model, const Timings& timings)
      : group_(group), model_(model), timings_(timings) {}

  Layout lay_out(const LayoutRequest& request) const {
    return make_layout(model_, request, timings_);
  }

  // Calls `work` for this rank's share of the indices below `count`.
  template <typename Work>
  void share_out(std::size_t count, const Work& work) {
    group_.agree([&] {
      for (std::size_t index = group_.rank(); index < count; index += group_.size()) work(index);
    });
  }

  // The reference holds until the next call.
  const Entry& enter(const LayoutRequest& request, std::size_t candidate = 0) {
    Layout layout = lay_out(request);
    const bool within_limit = fits(layout, request.offload);
    const Score score{static_cast<int>(candidate), group_.rank(),
                      within_limit ? predicted_seconds(layout, timings_) : 0, largest_total(layout),
                      within_limit};
    return entries_.emplace_back(Entry{score, std::move(layout)});
  }

  // Drops all of this rank's entries but the best under `auto`, since a layout can be large.
  void keep_best() {
    std::ranges::stable_sort(entries_, is_better, &Entry::score);
    entries_.resize(std::min<std::size_t>(entries_.size(), 1));
  }

  // Of every rank's entries, by rank.
  std::vector<Score> scores() const {
    std::vector<Score> own(entries_.size());
    std::ranges::transform(entries_, own.begin(), &Entry::score);
    std::vector<Score> all;
    for (const std::vector<Score>& list : gather_lists(group_, own))
      all.insert(all.end(), list.begin(), list.end());
    return all;
  }

  // The winner's rank has its layout. The others lower the same table, split and recomputation.
  Layout adopt(const Score& winner, LayoutRequest request) {
    const bool has_it = winner.rank == group_.rank();
    Layout layout;
    for (Entry& entry : entries_) {
      if (has_it && entry.score.candidate == winner.candidate) layout = std::move(entry.layout);
    }
    request.schedule = group_.broadcast(layout.schedule, winner.rank);
    request.table =
        parse_table(group_.broadcast(has_it ? format_table(layout.table) : "", winner.rank));
    request.blocks = blocks_of(gather_lists(group_, layout.split)[winner.rank]);
    request.recompute = gather(group_, layout.recompute)[winner.rank];
    request.chunks.reset();
    group_.agree([&] {
      if (!has_it) layout = lay_out(request);
    });
    return layout;
  }

 private:
  ProcessGroup& group_;
  const Model& model_;
  const Timings& timings_;
  std::vector<Entry> entries_;
};

LayoutRequest under(std::string schedule, LayoutRequest request) {
  request.schedule = std::move(schedule);
  return request;
}

// Empty if the schedule does not suit the model, the ranks or the flags.
std::optional<Table> draft_if_suited(int layers, const LayoutRequest& request) {
  try {
    return draft_table(layers, request);
  } catch (const std::invalid_argument&) {
    return std::nullopt;
  }
}

// If no candidate suits, the result is the simplest, whose refusal then says what is wrong.
LayoutRequest first_default(int layers, const LayoutRequest& request) {
  LayoutRequest trial = request;
  trial.microbatches = 1;  // since a table that is fitted to costs takes long to make
  for (const char* name : kDefaults) {
    if (draft_if_suited(layers, under(name, trial))) return under(name, request);
  }
  return under(request.chunks > 1 ? "interleaved-zb" : "1f1b", request);
}

// Enters those of the default schedules that suit the model, the ranks and the flags.
void enter_defaults(Contest& contest, const LayoutRequest& request) {
  contest.share_out(kDefaults.size(), [&](std::size_t index) {
    try {
      contest.enter(under(kDefaults[index], request), index);
    } catch (const std::invalid_argument&) {
      return;
    }
  });
}

// The named schedules that `auto` tries. Two-way ones are left out, since their bits differ. If
// none suits, the result is the simplest, whose refusal then says what is wrong.
std::vector<LayoutRequest> named_candidates(int layers, const LayoutRequest& request) {
  std::vector<LayoutRequest> candidates;
  const auto add = [&](const std::string& name, std::optional<int> chunks) {
    LayoutRequest candidate = under(name, request);
    candidate.chunks = chunks;
    const std::optional<Table> draft = draft_if_suited(layers, candidate);
    if (draft && !ranks_of_stages(*draft).empty()) candidates.push_back(std::move(candidate));
  };
  for (const std::string& name : schedule_names()) {
    add(name, request.chunks);
    if (!request.chunks && leaves_chunks_open(name)) add(name, 4);
  }
  if (candidates.empty()) return {under(request.chunks > 1 ? "interleaved" : "1f1b", request)};
  return candidates;
}

// The split that evens out what the ranks hold, rather than their time.
Split leanest_split(const Layout& layout) {
  constexpr int kTries = 200;
  constexpr double kBytesAWeight = 16;
  const std::vector<int> rank_of = ranks_of_stages(layout.table);
  const auto most_held = [&](const Split& split) {
    std::vector<double> held =
        evaluate(layout.table, stage_costs(layout.workload, split)).peak_memory;
    for (int stage = 0; stage < layout.table.stages; ++stage) {
      for (int layer = split[stage]; layer < split[stage + 1]; ++layer) {
        for (const int bucket : layout.workload.layers[layer].buckets)
          held[rank_of[stage]] += kBytesAWeight * layout.workload.buckets[bucket].size;
      }
    }
    return std::ranges::max(held);
  };
  return refined_split(layout.split, most_held, kTries);
}

// A schedule that does not fit gets a second entry, with the leanest split.
void enter_named(Contest& contest, LayoutRequest request) {
  const Contest::Entry& entry = contest.enter(request);
  if (!entry.score.fits && request.blocks.empty()) {
    request.blocks = blocks_of(leanest_split(entry.layout));
    contest.enter(request);
  }
  contest.keep_best();
}

// Enters the planner's tables for a named schedule's placement and split. The arena's pools hold
// more than the planner counts, by an amount that depends on the table, so each round takes its
// limits from the table before.
void enter_planned(Contest& contest, LayoutRequest request, bool offloads, double seconds) {
  constexpr int kRounds = 2;
  LayoutRequest as_tabled = request;  // with no copies but those of the table's cells
  as_tabled.offload = {request.offload.channels, OffloadPolicy::table};
  Layout last = contest.lay_out(as_tabled);
  request.blocks = as_tabled.blocks = blocks_of(last.split);
  request.schedule = fmt::format("planned on the placement of {}", request.schedule);

  planner::Problem problem = problem_of(last, offloads);
  for (int round = 0; round < kRounds; ++round) {
    if (request.offload.limit) {
      if (round > 0) last = contest.lay_out(as_tabled);
      std::vector<std::int64_t> arenas;
      for (int stage = 0; stage < last.table.ranks(); ++stage) {
        const RankMemory memory = last.memory_of(request.mesh.peer(0, Axis::pipeline, stage));
        arenas.push_back(*request.offload.limit - (memory.total() - memory.activations));
      }
      problem.limits = planner_limits(last, problem.costs, arenas);
    }
    try {
      request.table = as_tabled.table =
          planner::plan(problem, {.budget = {.deadline = planner::now() + seconds / kRounds},
                                  .solver = planner::Solver::Search})
              .table;
    } catch (const std::invalid_argument&) {
      return;  // too little memory, or too large a table
    }
    contest.enter(request);
    contest.keep_best();
  }
}

// Enters all candidates of `auto` at the request's level of recomputation.
void enter_level(Contest& contest, int layers, const LayoutRequest& request, int planning_ranks,
                 double seconds) {
  const std::vector<LayoutRequest> named = named_candidates(layers, request);
  contest.share_out(named.size(), [&](std::size_t index) { enter_named(contest, named[index]); });

  std::vector<std::pair<const LayoutRequest*, bool>> planned;  // and whether the planner offloads
  for (const LayoutRequest& candidate : named) {
    if (seconds <= 0 || std::ranges::count(kPlacements, candidate.schedule) == 0) continue;
    planned.emplace_back(&candidate, false);
    if (!request.offload.channels.empty()) planned.emplace_back(&candidate, true);
  }
  contest.share_out(planned.size(), [&](std::size_t index) {
    enter_planned(contest, *planned[index].first, planned[index].second,
                  seconds / ceil_div(std::ssize(planned), planning_ranks));
  });
}

// A step cannot be shorter than its work, spread evenly over the pipeline.
double least_seconds(const Model& model, const Timings& timings, const LayoutRequest& request) {
  const StageCost all =
      stage_costs(workload_of(model, timings, request.recompute), {0, model.layer_count()}).of(0);
  return (all.f + all.b + all.w) * request.microbatches.value_or(kFewestDefaultMicrobatches) /
         request.mesh.pipeline;
}

bool is_open(const LayoutRequest& request, std::string_view schedule) {
  return request.schedule == schedule && !request.table;
}

}  // namespace

Table draft_of_choice(int layers, const LayoutRequest& request) {
  if (is_open(request, kAutoSchedule))
    return draft_table(layers, named_candidates(layers, request).front());
  return draft_table(layers, is_open(request, "") ? first_default(layers, request) : request);
}

Layout choose_layout(ProcessGroup& group, const Model& model, const LayoutRequest& request,
                     const Timings& timings, double planner_seconds, Recompute most_recompute) {
  Contest contest(group, model, timings);
  const int layers = model.layer_count();
  const bool is_default = is_open(request, "");
  if (is_default && request.mesh.pipeline > 1) {  // one rank has no bubble to fill
    enter_defaults(contest, request);
    const std::vector<Score> scores = contest.scores();
    if (!scores.empty()) return contest.adopt(best_default(scores), request);
  }
  if (!is_open(request, kAutoSchedule)) {
    Layout only;
    group.agree(
        [&] { only = contest.lay_out(is_default ? first_default(layers, request) : request); });
    return only;
  }

  // Each further level of recomputation gets half as much of the planner's time.
  LayoutRequest level = request;
  for (double seconds = planner_seconds / 2;; seconds /= 2) {
    enter_level(contest, layers, level, group.size(), seconds);
    const Score best = std::ranges::min(contest.scores(), is_better);
    const bool has_room = !request.offload.limit || best.bytes < *request.offload.limit / 2;
    if (level.recompute < most_recompute && !has_room) {
      level.recompute = static_cast<Recompute>(static_cast<int>(level.recompute) + 1);
      if (!best.fits || best.seconds > least_seconds(model, timings, level)) continue;
    }
    Layout layout = contest.adopt(best, request);
    layout.schedule = "auto: " + layout.schedule;
    return layout;
  }
}

}  // namespace stagecraft
