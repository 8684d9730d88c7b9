#include "scheduler/generators/search.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <random>
#include <utility>

#include "scheduler/evaluate.h"
#include "scheduler/generators/fill_gaps.h"

namespace stagecraft::generators {
namespace {

constexpr int kForwardsPerSearch = 1 << 21;  // over all trials
constexpr int kTrialsPerForward = 8;         // a small table has few variants
constexpr int kMinTrials = 2;
constexpr int kMaxTrials = 1000;
constexpr int kTrialsBeforeRestart = 60;

// Hill climbing with restarts.
class Search {
 public:
  Search(const Problem& problem, double memory_limit, const std::optional<BuildingBlock>& block)
      : problem_(problem), memory_limit_(memory_limit), block_(block) {
    const int forwards = problem.stages * problem.microbatches;
    trials_left_ = std::clamp(std::min(kForwardsPerSearch / forwards, kTrialsPerForward * forwards),
                              kMinTrials, kMaxTrials);
  }

  // Returns the table's score.
  double offer(Table table) {
    const Evaluation result = evaluate(table, problem_.costs);
    const double score = result.makespan + problem_.span_weight * result.span;
    if (score < best_score_ && fits(std::ranges::max(result.peak_memory), memory_limit_)) {
      best_score_ = score;
      best_ = std::move(table);
    }
    return score;
  }

  Table run() {
    for (int restart = 0; trials_left_ > 0; ++restart) {
      Point point = best_start(restart);
      for (int stalled = 0; trials_left_ > 0 && stalled < kTrialsBeforeRestart; ++stalled) {
        Point next = neighbour(point);
        measure(next);
        if (next.score < point.score) stalled = 0;
        if (next.score <= point.score) point = std::move(next);
      }
    }
    return std::move(best_);
  }

 private:
  struct Point {
    FillPolicy policy;
    BuildingBlockShape shape;
    bool plans_weights = false;  // whether to keep the given building block's W ops
    // Built from `shape` and `plans_weights`, and reset when either changes.
    std::shared_ptr<const Table> plan;
    double score = kInfinity;
    Filled filled;  // without its table
  };

  // Random numbers come straight from the engine, because the standard's distributions give
  // different values in different libraries.
  int below(int bound) { return static_cast<int>(engine_() % bound); }
  double uniform() { return std::ldexp(engine_(), -32); }
  double mostly_small() {
    const double factor = uniform();
    return factor * uniform();
  }

  void measure(Point& point) {
    if (!point.plan) {
      BuildingBlock block = block_ ? *block_ : fitted_block(problem_, point.shape, memory_limit_);
      if (!point.plans_weights) block.weight_times.clear();
      point.plan = std::make_shared<Table>(repeat(block, problem_));
    }
    point.filled = fill_gaps(*point.plan, problem_, point.policy);
    point.score = offer(std::move(point.filled.table));
    trials_left_ = problem_.should_stop() ? 0 : trials_left_ - 1;
  }

  Point best_start(int restart) {
    Point best;
    for (const double patience : {kInfinity, 0.0}) {
      for (const Filler filler : {Filler::ForwardsFirst, Filler::WeightsOnly}) {
        for (const bool variant : {false, true}) {
          if (trials_left_ == 0) return best;
          Point point = {{memory_limit_, std::vector(problem_.ranks, patience), filler,
                          restart % 2 == 0, restart % 2 == 0, block_ && restart % 4 < 2}};
          if (block_) {
            point.plans_weights = variant;
          } else if (problem_.chunks == 1) {
            point.shape.length = variant ? 0.95 : 1;
          } else {
            point.shape.down_bias = variant ? 1 : 2;
          }
          measure(point);
          if (point.score < best.score) best = std::move(point);
        }
      }
    }
    return best;
  }

  Point neighbour(Point point) {
    const double longest = std::ranges::max(point.filled.spans);
    switch (below(block_ ? 6 : 8)) {
      case 0: {
        const double idle = longest - problem_.time_per_microbatch() * problem_.microbatches;
        std::ranges::fill(point.policy.patience, idle * (1.1 - mostly_small()));
        break;
      }
      case 1:
      case 2:
      case 3: aim_below(longest, point); break;
      case 4: change_policy(point.policy); break;
      default: change_plan(point);
    }
    return point;
  }

  // Aims for a span a little below `longest`. Takes patience from the ranks whose span is above
  // that goal, and sometimes gives more to the others.
  void aim_below(double longest, Point& point) {
    const double op_time = problem_.time_per_microbatch() / (3 * problem_.chunks);
    const double goal = longest - op_time * mostly_small();
    const bool gives = below(3) == 0;
    for (int rank = 0; rank < problem_.ranks; ++rank) {
      double& patience = point.policy.patience[rank];
      const double spare = goal - point.filled.spans[rank];
      if (spare < 0) {
        patience = point.filled.patience_used[rank] + spare;
      } else if (gives) {
        patience = std::max(patience, point.filled.patience_used[rank]) + spare * uniform();
      }
    }
  }

  void change_policy(FillPolicy& policy) {
    switch (below(4)) {
      case 0: policy.filler = static_cast<Filler>(below(3)); break;
      case 1: policy.spare_last_microbatch = !policy.spare_last_microbatch; break;
      case 2: policy.spare_first_microbatch = !policy.spare_first_microbatch; break;
      default: policy.hurry_cooldown = !policy.hurry_cooldown;
    }
  }

  void change_plan(Point& point) {
    point.plan.reset();
    if (block_) {
      point.plans_weights = !point.plans_weights;
      return;
    }
    switch (below(problem_.chunks == 1 ? 2 : 5)) {
      case 0: point.shape.length = 1 - 0.6 * mostly_small(); break;
      case 1: point.shape.loss_pause = uniform(); break;
      case 2: point.shape.down_bias = 1 + 2 * uniform(); break;
      case 3: point.shape.forward_fold_pause = uniform(); break;
      default: point.shape.backward_fold_pause = uniform();
    }
  }

  const Problem& problem_;
  double memory_limit_;
  const std::optional<BuildingBlock>& block_;
  int trials_left_;
  std::mt19937 engine_;
  Table best_;
  double best_score_ = kInfinity;
};

}  // namespace

Table search(const Problem& problem, double memory_limit, const std::optional<BuildingBlock>& block,
             const std::vector<Table>& rivals) {
  Search search(problem, memory_limit, block);
  for (const Table& rival : rivals) search.offer(rival);
  return search.run();
}

}  // namespace stagecraft::generators
