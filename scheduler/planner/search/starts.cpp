#include "scheduler/planner/search/starts.h"

#include <algorithm>
#include <climits>
#include <optional>
#include <stdexcept>
#include <utility>

#include "scheduler/generators/generators.h"
#include "scheduler/planner/search/row_memory.h"

namespace stagecraft::planner {
namespace {

namespace gen = generators;
using Generator = Table (*)(const gen::Problem&);

constexpr int kFewTrials = 8;

// Moves each W to directly after its B, because a delayed W holds memory that no offload can free.
// With `may_fuse`, the two become a BW wherever B would increase memory.
Table with_prompt_weights(Table table, const Problem& problem, bool may_fuse) {
  for (std::vector<Op>& row : table.rows) {
    std::vector<Op> prompt;
    for (const auto& [stage, microbatch, kind] : row) {
      if (kind == OpKind::W) continue;
      const bool fuses = may_fuse && problem.b_takes_memory(stage);
      const OpKind backward = fuses ? OpKind::BW : OpKind::B;
      prompt.push_back({stage, microbatch, is_backward(kind) ? backward : kind});
      if (prompt.back().kind == OpKind::B) prompt.push_back({stage, microbatch, OpKind::W});
    }
    row = std::move(prompt);
  }
  return table;
}

// Values from 1 up to and including `last`, each about a third larger than the one before.
std::vector<int> geometric_steps(int last) {
  std::vector<int> steps;
  for (int step = last; step > 0; step = std::min(step - 1, step * 3 / 4)) steps.push_back(step);
  std::ranges::reverse(steps);
  return steps;
}

class StartMaker {
 public:
  StartMaker(const Problem& problem, double bound, const Budget& budget)
      : problem_(problem),
        bound_(bound),
        budget_(budget),
        rules_(problem),
        chunks_(problem.stages() / problem.ranks()),
        is_loop_(problem.rank_of == place_stages(Placement::Loop, problem.ranks(), chunks_)),
        is_v_(problem.rank_of == place_stages(Placement::V, problem.ranks(), 2)),
        tightest_(std::ranges::min(problem.limits)) {}

  std::vector<Start> run() {
    offer("frugal", frugal_table(problem_));
    if (is_small()) add_fixed_patterns();
    add_fitted_schedules();
    if (!is_small()) add_fixed_patterns();
    add_greedy_orders();
    if (is_loop_) add_generalised_interleavings();
    if (problem_.may_offload() && (is_v_ || (is_loop_ && chunks_ == 1)))
      add_offloaded_zero_bubble_orders();
    return std::move(starts_);
  }

 private:
  // Whether one trial of a generator takes only about a millisecond.
  bool is_small() const { return problem_.forwards() <= 1 << 12; }

  bool has_optimum() const {
    return std::ranges::any_of(
        starts_, [&](const Start& start) { return meets(start.score.value, bound_); });
  }
  bool has_enough() const { return budget_.is_interrupted() || has_optimum(); }

  Score offer(const char* name, Table table) {
    const auto twin = std::ranges::find(starts_, table, &Start::table);
    if (twin != starts_.end()) return twin->score;
    const Score score = score_of(table, problem_);
    if (score.fits()) starts_.push_back({name, std::move(table), score});
    return score;
  }

  // Adds the offloads and BW ops that an order needs in order to fit, and offers the result with
  // both late and early reloads. Returns whether either fits.
  bool offer_order(const char* name, const Table& order) {
    const Table split = with_prompt_weights(order, problem_, false);
    const Table fused = with_prompt_weights(order, problem_, true);
    Table late = order;
    Table early = order;
    for (int rank = 0; rank < order.ranks(); ++rank) {
      const auto fitted = [&](bool prefetches) {
        MemoryRow row(rules_, rank, split.rows[rank]);
        row.offload_to_fit(prefetches, budget_);
        if (row.fits() || fused.rows[rank] == split.rows[rank]) return row;
        row = MemoryRow(rules_, rank, fused.rows[rank]);
        row.offload_to_fit(prefetches, budget_);
        return row;
      };
      const MemoryRow row = fitted(false);
      if (!row.fits()) return false;
      early.rows[rank] = late.rows[rank] = row.cells();
      if (const MemoryRow better = fitted(true); better.fits()) early.rows[rank] = better.cells();
    }
    const bool late_fits = offer(name, std::move(late)).fits();
    return offer(name, std::move(early)).fits() || late_fits;
  }

  gen::Problem request(double limit, double share_of_time = 1, int trials = INT_MAX) const {
    return {problem_.ranks(),
            problem_.microbatches,
            chunks_,
            problem_.stages(),
            problem_.costs,
            limit < kInfinity ? std::optional(limit) : std::nullopt,
            [trials, own = budget_.share_of_time(share_of_time)]() mutable {
              return --trials <= 0 || own.is_interrupted();
            }};
  }

  // Offers a generator's table, and returns its objective. That is infinite if there is no table
  // that fits.
  double generate(const char* name, Generator generator, const gen::Problem& asked) {
    // Even after the deadline, generators run until there is a start besides the frugal table. On a
    // small problem they all run.
    if (is_small() || starts_.size() <= 1 ? has_optimum() : has_enough()) return kInfinity;
    try {
      Table table = generator(asked);
      return table.rows.empty() ? kInfinity : offer(name, std::move(table)).value;
    } catch (const std::invalid_argument&) {
      return kInfinity;
    }
  }

  void add_fixed_patterns() {
    if (is_v_) generate("dualpipe-v", gen::dualpipe_v, request(kInfinity));
    if (!is_loop_) return;
    const bool linear = chunks_ == 1;
    generate(linear ? "zb-h1" : "interleaved-zb", gen::interleaved_zb, request(kInfinity));
    generate(linear ? "1f1b" : "interleaved", linear ? gen::one_f_one_b : gen::interleaved,
             request(kInfinity));
    generate(linear ? "gpipe" : "looped-bfs", gen::looped_bfs, request(kInfinity));
    if (linear) generate("zb-h2", gen::zb_h2, request(kInfinity));
  }

  void add_fitted_schedules() {
    if (is_loop_) generate("pipeoffload", gen::pipeoffload, request(tightest_));
    if (!is_v_ && !(is_loop_ && chunks_ == 1)) return;
    const double share = problem_.may_offload() ? 0.2 : 0.45;
    const Generator fitted = is_v_ ? gen::zb_v : gen::zb_2p;
    const char* name = is_v_ ? "zb-v" : "zb-2p";
    const double value = generate(name, fitted, request(tightest_, share));
    if (is_v_) {
      // These two have fixed building blocks, so a few trials show whether a full search could
      // catch up with zb-v.
      for (const auto& [own_name, block] :
           {std::pair("v-half", &gen::v_half), std::pair("v-min", &gen::v_min)}) {
        const double quick_value = generate(own_name, block, request(tightest_, 1, kFewTrials));
        if (quick_value < 1.05 * value) generate(own_name, block, request(tightest_, share));
      }
      generate("hanayo", gen::hanayo, request(kInfinity));
    }
    if (problem_.may_offload()) return;
    // Each span weight steers the generator differently, which gives the search more varied starts.
    for (const double weight : {1000.0, 30.0}) {
      gen::Problem aimed = request(tightest_, 1.5 * share);
      aimed.span_weight = problem_.objective == Objective::Span ? weight : 10 / weight;
      generate(is_v_ ? "zb-v, for the objective" : "zb-2p, for the objective", fitted, aimed);
    }
  }

  // The number of microbatches in flight that keeps the first rank busy until the first one comes
  // back for its backward.
  int most_useful_in_flight() const {
    const double trip = problem_.earliest_starts(OpKind::B)[0];
    const double pace = problem_.costs.of(0).f * chunks_;
    if (trip >= pace * (problem_.microbatches - 1)) return problem_.microbatches;
    return std::min(problem_.microbatches, 2 + static_cast<int>(trip / pace));
  }

  // AdaOffload: as many forwards before the first B as memory and the channel allow.
  void add_greedy_orders() {
    const char* name = problem_.may_offload() ? "ada-offload" : "greedy";
    int burst = 1;
    for (const int most : geometric_steps(most_useful_in_flight())) {
      if (has_enough()) return;
      if (offer_order(name, greedy_table(problem_, most, most))) {
        burst = most;
        continue;
      }
      // The pipeline may still fill up later, in bursts that the channel can keep up with.
      for (int shorter = burst; problem_.may_offload() && shorter > 1; shorter = shorter * 2 / 3) {
        if (has_enough() || offer_order(name, greedy_table(problem_, most, shorter))) break;
      }
    }
  }

  void add_generalised_interleavings() {
    const gen::Problem asked = request(kInfinity);
    for (const int depth : geometric_steps(2 * problem_.ranks() - 1)) {
      for (const int round_size : {std::min(depth, problem_.ranks()), (depth + 1) / 2}) {
        if (has_enough()) return;
        offer_order("grouped", gen::generalised_interleaving(asked, round_size, depth));
        if (chunks_ == 1) break;
      }
    }
  }

  // Builds the fitted schedules for more memory than there is, and then offloads until they fit.
  void add_offloaded_zero_bubble_orders() {
    const double one =
        request(0).most_on_a_rank([](const StageCost& cost) { return cost.held_after_f; });
    for (const int count : geometric_steps(most_useful_in_flight())) {
      if (has_enough()) return;
      if (count * one <= tightest_) continue;
      const gen::Problem asked = request(count * one, 1, kFewTrials);
      offer_order("zero-bubble, offloaded", is_v_ ? gen::zb_v(asked) : gen::zb_1p(asked));
    }
  }

  const Problem& problem_;
  double bound_;
  const Budget& budget_;
  MemoryRules rules_;
  int chunks_;
  bool is_loop_;
  bool is_v_;
  double tightest_;
  std::vector<Start> starts_;
};

}  // namespace

Table frugal_table(const Problem& problem) {
  Table table = with_prompt_weights(greedy_table(problem, 1, 1), problem, true);
  for (std::vector<Op>& row : table.rows) {
    std::vector<Op> offloading;
    const int last_stage = std::ranges::max(row, {}, &Op::stage).stage;
    for (const Op& op : row) {
      const bool moves = op.stage != last_stage && problem.may_offload(op.stage);
      if (moves && is_backward(op.kind))
        offloading.push_back({op.stage, op.microbatch, OpKind::Reload});
      offloading.push_back(op);
      if (moves && op.kind == OpKind::F)
        offloading.push_back({op.stage, op.microbatch, OpKind::Offload});
    }
    row = std::move(offloading);
  }
  return table;
}

std::vector<Start> make_starts(const Problem& problem, double bound, const Budget& budget) {
  return StartMaker(problem, bound, budget).run();
}

}  // namespace stagecraft::planner
