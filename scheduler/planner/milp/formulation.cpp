#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "scheduler/planner/bounds.h"
#include "scheduler/planner/milp.h"
#include "scheduler/planner/milp/formulation.h"

namespace stagecraft::planner {
namespace {

class Builder {
 public:
  Builder(const Problem& problem, double ceiling)
      : problem_(problem),
        bounds_(lower_bounds(problem)),
        result_{.unit = problem.mean_op_time()},
        model_(result_.model),
        forwards_(problem.earliest_starts(OpKind::F)),
        backwards_(problem.earliest_starts(OpKind::B)),
        rank_starts_(problem.rank_starts()) {
    const double floor = scaled(bounds_.objective);
    objective_ = model_.add_continuous("step_time", floor, std::max(floor, scaled(ceiling)));
    model_.require(scaled(ceiling), objective_);
  }

  Formulation run() {
    for (int stage = 0; stage < problem_.stages(); ++stage) {
      std::vector<Formulation::Activation>& of_stage = result_.activations.emplace_back();
      for (int microbatch = 0; microbatch < problem_.microbatches; ++microbatch) {
        of_stage.push_back(new_activation(stage, microbatch));
      }
    }
    std::vector<RankModel> ranks;
    for (const std::vector<int>& own : problem_.stages_by_rank()) {
      RankModel& rank = ranks.emplace_back(rank_model(own));
      add_order(rank);
      add_load_cuts(rank);
      add_order_cuts(rank);
    }
    add_memory_and_channels(model_, ranks, problem_);
    return std::move(result_);
  }

 private:
  double scaled(double time) const { return time / result_.unit; }
  double duration(int stage, OpKind kind) const {
    return scaled(problem_.costs.of(stage).time(kind));
  }

  // The time by which a rank must have finished.
  Linear finish(int rank) const {
    return objective_ + (problem_.objective == Objective::Span ? scaled(rank_starts_[rank]) : 0);
  }

  // An op must leave time for the same pass of all later microbatches, and then for the last
  // microbatch to reach stage 0 and run its W there.
  double latest_start(int stage, int microbatch, OpKind kind) const {
    const double later = (problem_.microbatches - 1 - microbatch) * duration(stage, kind);
    if (kind == OpKind::W) {
      return model_.highest(finish(problem_.rank_of[stage])) - later - duration(stage, kind);
    }
    const double way = backwards_[0] - (kind == OpKind::F ? forwards_ : backwards_)[stage];
    return model_.highest(finish(problem_.rank_of[0])) - later - scaled(way) -
           duration(0, OpKind::BW);
  }

  Formulation::Activation new_activation(int stage, int microbatch) {
    const auto name = [&](std::string_view what) {
      return fmt::format("{}_{}_{}", what, stage, microbatch);
    };
    Formulation::Activation activation;
    for (const int pass : {kF, kB, kW}) {
      const OpKind kind = kPasses.at(pass);
      const double earliest =
          scaled(bounds_.starts[problem_.activation({stage, microbatch})].at(pass));
      const bool opens_row = kind == OpKind::F && microbatch == 0 && stage < problem_.ranks();
      const double latest = opens_row ? earliest : latest_start(stage, microbatch, kind);
      activation.starts.at(pass) =
          model_.add_continuous(name(name_of(kind)), earliest, std::max(earliest, latest));
    }
    if (problem_.b_takes_memory(stage) || problem_.may_offload()) {
      activation.is_fused = model_.add_named_binary(name("fused"));
    }
    if (!problem_.may_offload(stage)) return activation;
    activation.is_offloaded = model_.add_named_binary(name("offloaded"));
    const double earliest = model_.lowest(activation.starts[kF]) + duration(stage, OpKind::F);
    const double latest = std::max(earliest, model_.highest(activation.starts[kB]));
    activation.offload_start = model_.add_continuous(name("offload"), earliest, latest);
    activation.reload_start = model_.add_continuous(name("reload"), earliest, latest);
    return activation;
  }

  // When an op's result is ready. For a B that is fused with its W, that is after the W.
  Linear result_time(int stage, int microbatch, int pass) const {
    const Formulation::Activation& own = result_.activations[stage][microbatch];
    const Linear end = own.starts.at(pass) + duration(stage, kPasses.at(pass));
    return pass == kB ? end + duration(stage, OpKind::W) * own.is_fused : end;
  }

  std::optional<Linear> arrival(int stage, int microbatch, int pass) const {
    const int source = pass == kF ? stage - 1 : stage + 1;
    if (pass == kW || source < 0 || source == problem_.stages()) return std::nullopt;
    return result_time(source, microbatch, pass) + scaled(problem_.hop(std::min(stage, source)));
  }

  RankModel rank_model(const std::vector<int>& own) {
    RankModel rank = {.index = problem_.rank_of[own[0]]};
    for (const int stage : own) {
      for (const int pass : {kF, kB, kW}) {
        for (int microbatch = 0; microbatch < problem_.microbatches; ++microbatch) {
          const Formulation::Activation& activation = result_.activations[stage][microbatch];
          const OpKind kind = kPasses.at(pass);
          const ComputeModel& op =
              rank.ops.emplace_back(ComputeModel{{stage, microbatch, kind},
                                                 &activation,
                                                 activation.starts.at(pass),
                                                 duration(stage, kind),
                                                 result_time(stage, microbatch, pass),
                                                 arrival(stage, microbatch, pass)});
          if (op.arrival) model_.require(op.start, *op.arrival);
          if (kind != OpKind::W) continue;
          model_.require_if(activation.is_fused, activation.starts[kB] + duration(stage, OpKind::B),
                            op.start);
        }
      }
    }
    return rank;
  }

  // 1 if `one` runs before `other`, and else 0. This is a constant, not a variable, if dataflow,
  // microbatch order or the two ops' time windows already decide it.
  Linear order_of(const ComputeModel& one, const ComputeModel& other) {
    if (leads_to(one.op, other.op)) return 1;
    if (leads_to(other.op, one.op)) return 0;
    constexpr double kRounding = 1e-9;
    if (model_.highest(one.start - other.end()) < -kRounding) return 1;
    if (model_.highest(other.start - one.end()) < -kRounding) return 0;
    return model_.add_binary("before");
  }

  void add_order(RankModel& rank) {
    const std::size_t count = rank.ops.size();
    rank.before.assign(count, std::vector<Linear>(count));
    for (std::size_t i = 0; i < count; ++i) {
      for (std::size_t j = i + 1; j < count; ++j) {
        rank.before[i][j] = order_of(rank.ops[i], rank.ops[j]);
        rank.before[j][i] = 1 - rank.before[i][j];
      }
    }
    for (std::size_t i = 0; i < count; ++i) {
      for (std::size_t j = 0; j < count; ++j) {
        if (!rank.may_be_next(i, j)) continue;
        model_.require_if(rank.before[i][j], rank.ops[j].start, rank.ops[i].end());
      }
    }
  }

  // Adds cuts that tighten the relaxation: an op starts after all the work that precedes it on its
  // rank, and the rank finishes after the op and all the work that follows it.
  void add_load_cuts(const RankModel& rank) {
    for (std::size_t i = 0; i < rank.ops.size(); ++i) {
      Linear earlier = scaled(rank_starts_[rank.index]);
      Linear later = rank.ops[i].end();
      for (std::size_t j = 0; j < rank.ops.size(); ++j) {
        earlier += rank.ops[j].duration * rank.before[j][i];
        later += rank.ops[j].duration * rank.before[i][j];
      }
      model_.require(rank.ops[i].start, earlier);
      model_.require(finish(rank.index), later);
    }
  }

  // Adds cuts that make the order transitive. The cuts that involve consecutive microbatches of one
  // pass are few, and are always added. The others, one for every three ops, are added only on a
  // short row.
  void add_order_cuts(const RankModel& rank) {
    constexpr std::size_t kShortRow = 24;
    const std::size_t count = rank.ops.size();
    const auto& before = rank.before;
    for (std::size_t i = 0; i < count; ++i) {
      for (std::size_t j = 0; j < count; ++j) {
        if (rank.has_next_microbatch(i) && j != i && j != i + 1)
          model_.require(before[i][j], before[i + 1][j]);
        if (count > kShortRow || j <= i || rank.are_alike(i, j)) continue;
        for (std::size_t k = i + 1; k < count; ++k) {
          if (rank.are_alike(i, k) || rank.are_alike(j, k)) continue;
          model_.require(2, before[i][j] + before[j][k] + before[k][i]);
        }
      }
    }
  }

  const Problem& problem_;
  Bounds bounds_;
  Formulation result_;
  LinearModel& model_;
  std::vector<double> forwards_;
  std::vector<double> backwards_;
  std::vector<double> rank_starts_;
  Linear objective_;
};

}  // namespace

bool leads_to(const Op& one, const Op& other) {
  if (one.microbatch > other.microbatch) return false;
  if (one.kind == OpKind::F) return other.kind != OpKind::F || one.stage <= other.stage;
  if (one.kind == OpKind::B) return other.kind != OpKind::F && one.stage >= other.stage;
  return other.kind == OpKind::W && one.stage == other.stage;
}

std::int64_t pairs_of_ops(const Problem& problem) {
  const int sharing = std::min(problem.costs.ranks_per_channel, problem.ranks());
  const std::int64_t per_forward = problem.may_offload() ? 4 + 2 * sharing : 3;
  std::int64_t pairs = 0;
  for (const std::vector<int>& own : problem.stages_by_rank()) {
    const std::int64_t ops = per_forward * std::ssize(own) * problem.microbatches;
    pairs += std::min<std::int64_t>(ops, 1 << 20) * ops / 2;
  }
  return pairs;
}

void check_milp_size(const Problem& problem, std::int64_t most_pairs) {
  if (const std::int64_t pairs = pairs_of_ops(problem); pairs > most_pairs) {
    throw std::invalid_argument(
        fmt::format("the MILP would order about {} pairs of ops, past the limit of {}; use fewer "
                    "microbatches, or the search alone",
                    pairs, most_pairs));
  }
}

Formulation formulate(const Problem& problem, double ceiling) {
  check_milp_size(problem);
  if (!problem.has_fixed_starts()) {
    throw std::invalid_argument("the MILP needs the first stages on different ranks");
  }
  return Builder(problem, ceiling).run();
}

}  // namespace stagecraft::planner
