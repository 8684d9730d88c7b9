#include "runtime/planning/choice.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>
#include <stdexcept>
#include <utility>

#include "comm/gather.h"
#include "runtime/planning/estimates.h"
#include "scheduler/evaluate.h"
#include "scheduler/files/table_file.h"
#include "scheduler/planner/planner.h"
#include "scheduler/schedules.h"

namespace stagecraft {
namespace {

constexpr double kNever = std::numeric_limits<double>::infinity();
// Simulated times in one band of this width are as good as equal, and the smaller layout wins.
constexpr double kBandRatio = 1.002;

struct Candidate {
  LayoutRequest request;
  bool planned = false;   // the request's schedule then gives only the placement and the split
  bool offloads = false;  // whether the planner may
};

struct Score {
  double seconds = kNever;  // unless it fits
  std::int64_t bytes = std::numeric_limits<std::int64_t>::max();

  double band() const { return std::floor(std::log(seconds) / std::log(kBandRatio)); }
  bool beats(const Score& other) const {
    return std::pair(band(), bytes) < std::pair(other.band(), other.bytes);
  }
};

// Two-way schedules are left out, since their bits differ.
std::vector<LayoutRequest> named_requests(const Model& model, LayoutRequest request) {
  const std::optional<int> asked = request.chunks;
  std::vector<LayoutRequest> requests;
  for (const std::string& name : schedule_names()) {
    request.schedule = name;
    for (const std::optional<int> chunks : {asked, std::optional(4)}) {
      if (chunks != asked && (asked || !leaves_chunks_open(name))) continue;
      request.chunks = chunks;
      try {
        if (!ranks_of_stages(draft_table(model, request)).empty()) requests.push_back(request);
      } catch (const std::invalid_argument&) {
        continue;  // this one does not suit the model, the ranks or the flags
      }
    }
  }
  return requests;
}

class Chooser {
 public:
  Chooser(const Model& model, const Timings& timings) : model_(model), timings_(timings) {}

  void consider(const Candidate& candidate, double seconds) {
    if (candidate.planned) return plan(candidate, seconds);
    const Layout layout = offer(candidate.request);
    if (fits(layout, candidate.request) || !candidate.request.blocks.empty()) return;
    LayoutRequest leaner = candidate.request;
    leaner.blocks = blocks_of(leanest_split(layout));
    offer(leaner);
  }

  // Rank 0 has tried the first candidate, so some rank has a result.
  LayoutRequest agree(ProcessGroup& group, LayoutRequest request, Score& score) const {
    const std::vector<Score> scores = gather(group, score_);
    int winner = 0;
    for (int rank = 1; rank < group.size(); ++rank)
      winner = scores[rank].beats(scores[winner]) ? rank : winner;
    score = scores[winner];
    request.table =
        parse_table(group.broadcast(best_.table ? format_table(*best_.table) : "", winner));
    request.schedule = "auto: " + group.broadcast(best_.schedule, winner);
    request.blocks = gather_lists(group, best_.blocks)[winner];
    request.recompute = gather(group, best_.recompute)[winner];
    request.chunks.reset();
    return request;
  }

 private:
  static bool fits(const Layout& layout, const LayoutRequest& request) {
    return !request.offload.limit || largest_total(layout) <= *request.offload.limit;
  }

  Layout offer(LayoutRequest request) {
    Layout layout = make_layout(model_, request, timings_);
    const Score score{fits(layout, request) ? predicted_seconds(layout, timings_) : kNever,
                      largest_total(layout)};
    if (score.beats(score_)) {
      score_ = score;
      best_ = std::move(request);
      best_.table = layout.table;
      best_.blocks = blocks_of(layout.split);
    }
    return layout;
  }

  // Evens out what the ranks hold, rather than their time.
  static Split leanest_split(const Layout& layout) {
    constexpr int kTries = 200;
    constexpr double kBytesAWeight = 16;
    const std::vector<int> rank_of = ranks_of_stages(layout.table);
    const auto most_held = [&](const Split& split) {
      std::vector<double> held =
          evaluate(layout.table, stage_costs(layout.workload, split)).peak_memory;
      for (int stage = 0; stage < layout.table.stages; ++stage) {
        for (int layer = split[stage]; layer < split[stage + 1]; ++layer) {
          for (const int group : layout.workload.layers[layer].buckets) {
            held[rank_of[stage]] += kBytesAWeight * layout.workload.buckets[group].size;
          }
        }
      }
      return std::ranges::max(held);
    };
    return refined_split(layout.split, most_held, kTries);
  }

  // Pools of slots hold more than the planner counts, by an amount that depends on the table. So
  // each round takes its limits from the table before.
  void plan(const Candidate& candidate, double seconds) {
    constexpr int kRounds = 2;
    LayoutRequest request = candidate.request;
    LayoutRequest as_tabled = request;
    as_tabled.offload.policy = OffloadPolicy::table;
    as_tabled.offload.limit.reset();
    Layout last = make_layout(model_, as_tabled, timings_);
    request.blocks = as_tabled.blocks = blocks_of(last.split);
    request.schedule = fmt::format("planned on the placement of {}", request.schedule);

    planner::Problem problem = problem_of(last, candidate.offloads);
    for (int round = 0; round < kRounds; ++round) {
      if (request.offload.limit) {
        std::vector<std::int64_t> room;
        for (int rank = 0; rank < last.table.ranks(); ++rank) {
          const RankMemory memory = last.memory_of(rank);
          room.push_back(*request.offload.limit - (memory.total() - memory.activations));
        }
        problem.limits = planner_limits(last, problem.costs, room);
      }
      try {
        request.table = as_tabled.table =
            planner::plan(problem, {.budget = {.deadline = planner::now() + seconds / kRounds},
                                    .solver = planner::Solver::Search})
                .table;
      } catch (const std::invalid_argument&) {
        return;  // too little memory, or too large a table
      }
      offer(request);
      last = make_layout(model_, as_tabled, timings_);
    }
  }

  const Model& model_;
  const Timings& timings_;
  Score score_;
  LayoutRequest best_;
};

std::vector<Candidate> planned_candidates(const std::vector<LayoutRequest>& named) {
  const std::set<std::string> placements = {"zb-h1", "zb-v", "interleaved-zb"};
  std::vector<Candidate> candidates;
  for (const LayoutRequest& request : named) {
    if (!placements.contains(request.schedule)) continue;
    candidates.push_back({request, /*planned=*/true});
    if (!request.offload.channels.empty())
      candidates.push_back({request, /*planned=*/true, /*offloads=*/true});
  }
  return candidates;
}

}  // namespace

LayoutRequest a_candidate(const Model& model, const LayoutRequest& request) {
  const std::vector<LayoutRequest> requests = named_requests(model, request);
  if (!requests.empty()) return requests.front();
  LayoutRequest simplest = request;
  simplest.schedule = request.chunks > 1 ? "interleaved" : "1f1b";
  draft_table(model, simplest);  // which says what is wrong
  return simplest;
}

LayoutRequest choose_layout(ProcessGroup& group, const Model& model, const LayoutRequest& request,
                            const Timings& timings, const AutoOptions& options) {
  Chooser chooser(model, timings);
  LayoutRequest at_level = request;
  for (double share = 0.5;; share /= 2) {
    group.agree([&] {
      const std::vector<LayoutRequest> named = named_requests(model, at_level);
      for (std::size_t index = group.rank(); index < named.size(); index += group.size()) {
        chooser.consider({named[index]}, 0);
      }
      const std::vector<Candidate> planned =
          options.seconds > 0 ? planned_candidates(named) : std::vector<Candidate>();
      for (std::size_t index = group.rank(); index < planned.size(); index += group.size()) {
        chooser.consider(planned[index],
                         options.seconds * share / ceil_div(std::ssize(planned), group.size()));
      }
    });
    Score score;
    LayoutRequest best = chooser.agree(group, request, score);
    if (!options.chooses_recompute || at_level.recompute == Recompute::full) return best;

    // More recomputation can pay only if its work, spread evenly, takes less than the best step so
    // far.
    at_level.recompute = static_cast<Recompute>(static_cast<int>(at_level.recompute) + 1);
    const StageCost all =
        stage_costs(workload_of(model, timings, at_level.recompute), {0, model.layer_count()})
            .of(0);
    const double least_seconds =
        (all.f + all.b + all.w) * best.table->microbatches / best.table->ranks();
    const bool has_room = !request.offload.limit || score.bytes < *request.offload.limit / 2;
    if (score.seconds <= least_seconds || has_room) return best;
  }
}

}  // namespace stagecraft
