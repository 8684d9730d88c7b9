// The MILP's memory limits and offload channels. Memory is checked wherever it rises: at each F, at
// each reload, and after each B that increases it.

#include <algorithm>
#include <span>

#include "scheduler/planner/milp/formulation.h"

namespace stagecraft::planner {
namespace {

// The variables of an offload or a reload. All its binaries are 0 unless the activation is
// offloaded.
struct Transfer {
  Op op;
  int rank;
  Linear exists;
  Linear start;
  double duration;
  // For each op of its rank, whether the transfer changes memory before that op does.
  std::vector<Linear> before_ops;
  // For each transfer on its channel, whether this one runs first.
  std::vector<Linear> before_transfers;

  Linear end() const { return start + duration; }
  Linear memory_time() const { return op.kind == OpKind::Offload ? end() : start; }
};

Linear memory_time(const ComputeModel& op) {
  return op.op.kind == OpKind::F ? op.start : op.result_time;
}

// Adds the constraints of the ranks that share one channel.
class ChannelBuilder {
 public:
  ChannelBuilder(LinearModel& model, std::span<const RankModel> ranks, const Problem& problem)
      : model_(model), ranks_(ranks), problem_(problem) {}

  void run() {
    for (const RankModel& rank : ranks_) add_transfers(rank);
    order_transfers();
    for (const RankModel& rank : ranks_) {
      if (problem_.limits[rank.index] < kInfinity) limit_memory(rank);
      // Without offloads, delaying an op never helps, so the solution's order is all that a table
      // needs.
      if (problem_.may_offload()) forbid_waiting(rank);
    }
  }

 private:
  void add_transfers(const RankModel& rank) {
    for (const ComputeModel& forward : rank.ops) {
      const auto [stage, microbatch, kind] = forward.op;
      if (kind != OpKind::F || !problem_.may_offload(stage)) continue;
      const Formulation::Activation& own = *forward.activation;
      const double trip = problem_.costs.of(stage).time(OpKind::Offload) / problem_.mean_op_time();
      model_.require(own.offload_start, forward.end());
      model_.require(own.reload_start, own.offload_start + trip * own.is_offloaded);
      model_.require(own.starts[kB], own.reload_start + trip * own.is_offloaded);
      for (const bool out : {true, false}) {
        transfers_.push_back({{stage, microbatch, out ? OpKind::Offload : OpKind::Reload},
                              rank.index,
                              own.is_offloaded,
                              out ? own.offload_start : own.reload_start,
                              trip});
        order_among_ops(transfers_.back(), rank);
      }
    }
  }

  void order_among_ops(Transfer& transfer, const RankModel& rank) {
    const Op forward = {transfer.op.stage, transfer.op.microbatch, OpKind::F};
    const Op backward = {forward.stage, forward.microbatch, OpKind::B};
    for (std::size_t i = 0; i < rank.ops.size(); ++i) {
      const ComputeModel& op = rank.ops[i];
      if (leads_to(op.op, forward) || leads_to(backward, op.op)) {
        transfer.before_ops.push_back(leads_to(op.op, forward) ? 0 : transfer.exists);
      } else {
        const Linear& first = transfer.before_ops.emplace_back(model_.add_binary("moves"));
        model_.require(transfer.exists, first);
        model_.require_if(first, memory_time(op), transfer.memory_time());
        model_.require_if(transfer.exists - first, transfer.memory_time(), memory_time(op));
      }
      if (i > 0 && rank.has_next_microbatch(i - 1)) {
        model_.require(transfer.before_ops[i], transfer.before_ops[i - 1]);
      }
    }
  }

  void order_transfers() {
    for (Transfer& transfer : transfers_) transfer.before_transfers.resize(transfers_.size());
    for (std::size_t i = 0; i < transfers_.size(); ++i) {
      for (std::size_t j = i + 1; j < transfers_.size(); ++j) {
        Transfer& one = transfers_[i];
        Transfer& other = transfers_[j];
        if (j == i + 1 && one.op.kind == OpKind::Offload) {
          one.before_transfers[j] = one.exists;
          continue;
        }
        const Linear& first = one.before_transfers[j] = model_.add_binary("channel");
        const Linear& second = other.before_transfers[i] = model_.add_binary("channel");
        model_.require(first + second, one.exists + other.exists - 1);
        model_.require(one.exists, first + second);
        model_.require(other.exists, first + second);
        model_.require_if(first, other.start, one.end());
        model_.require_if(second, one.start, other.end());
      }
    }
  }

  void limit_memory(const RankModel& rank) {
    double unit = 0;
    for (const ComputeModel& op : rank.ops) {
      const StageCost& cost = problem_.costs.of(op.op.stage);
      unit = std::max({unit, cost.held_after_f, cost.held_after_b});
    }
    if (unit == 0) return;
    const auto change = [&](const Op& op) {
      return problem_.costs.of(op.stage).memory_change(op.kind) / unit;
    };
    const double limit = problem_.limits[rank.index] / unit * (1 + 1e-9);
    for (std::size_t i = 0; i < rank.ops.size(); ++i) {
      const ComputeModel& op = rank.ops[i];
      if (change(op.op) <= 0) continue;
      Linear held = change(op.op);
      for (std::size_t j = 0; j < rank.ops.size(); ++j) {
        held += change(rank.ops[j].op) * rank.before[j][i];
      }
      for (const Transfer& transfer : transfers_) {
        if (transfer.rank == rank.index) held += change(transfer.op) * transfer.before_ops[i];
      }
      model_.require_if(op.op.kind == OpKind::F ? 1 : 1 - op.activation->is_fused, limit, held);
    }
    for (std::size_t i = 0; i < transfers_.size(); ++i) {
      const Transfer& reload = transfers_[i];
      if (reload.rank != rank.index || reload.op.kind != OpKind::Reload) continue;
      Linear held = change(reload.op) * reload.exists;
      for (std::size_t j = 0; j < rank.ops.size(); ++j) {
        held += change(rank.ops[j].op) * (reload.exists - reload.before_ops[j]);
      }
      for (const Transfer& other : transfers_) {
        if (other.rank == rank.index) held += change(other.op) * other.before_transfers[i];
      }
      model_.require(limit * reload.exists, held);
    }
  }

  // A binary that is 1 only if `start` is at `event`, and `may` is 1.
  Linear starts_at(const Linear& start, const Linear& event, const Linear& may) {
    if (may.is(0)) return 0;
    Linear chosen = model_.add_binary("prompt");
    model_.require(may, chosen);
    model_.require_if(chosen, event, start);
    model_.require_if(chosen, start, event);
    return chosen;
  }

  // A table has no way to delay an op until an offload has ended. So each op and each transfer must
  // start exactly when something that it waits for ends.
  void forbid_waiting(const RankModel& rank) {
    for (std::size_t i = 1; i < rank.ops.size(); ++i) {
      const ComputeModel& op = rank.ops[i];
      Linear reasons = op.arrival ? starts_at(op.start, *op.arrival, 1) : 0;
      for (std::size_t j = 0; j < rank.ops.size(); ++j) {
        if (rank.may_be_next(j, i))
          reasons += starts_at(op.start, rank.ops[j].end(), rank.before[j][i]);
      }
      for (const Transfer& transfer : transfers_) {
        if (op.op.kind == OpKind::B &&
            transfer.op == Op{op.op.stage, op.op.microbatch, OpKind::Reload}) {
          reasons += starts_at(op.start, transfer.end(), transfer.exists);
        }
      }
      model_.require(reasons, 1);
    }
    for (std::size_t i = 0; i < transfers_.size(); ++i) {
      const Transfer& transfer = transfers_[i];
      if (transfer.rank != rank.index) continue;
      const Op forward = {transfer.op.stage, transfer.op.microbatch, OpKind::F};
      Linear reasons;
      for (const ComputeModel& op : rank.ops) {
        if (op.op != forward && leads_to(op.op, forward)) continue;
        if (leads_to({forward.stage, forward.microbatch, OpKind::B}, op.op)) continue;
        reasons += starts_at(transfer.start, op.result_time, transfer.exists);
      }
      for (const Transfer& other : transfers_) {
        reasons += starts_at(transfer.start, other.end(), other.before_transfers[i]);
      }
      model_.require(reasons, transfer.exists);
    }
  }

  LinearModel& model_;
  std::span<const RankModel> ranks_;
  const Problem& problem_;
  std::vector<Transfer> transfers_;  // each offload, and then its reload
};

}  // namespace

void add_memory_and_channels(LinearModel& model, const std::vector<RankModel>& ranks,
                             const Problem& problem) {
  for (std::span rest = ranks; !rest.empty();) {
    const std::size_t count = std::min<std::size_t>(problem.costs.ranks_per_channel, rest.size());
    ChannelBuilder(model, rest.first(count), problem).run();
    rest = rest.subspan(count);
  }
}

}  // namespace stagecraft::planner
