#include "scheduler/planner/search/soft_paths.h"

namespace stagecraft::planner {

SoftPaths::SoftPaths(const Problem& problem, const MemoryRules& rules)
    : microbatches_(problem.microbatches),
      latency_(problem.costs.latency),
      slots_(2 * problem.forwards()) {
  for (int step = 0; step <= kSteps; ++step) {
    excess_.at(step) = std::log1p(std::exp(-static_cast<double>(step) / kStepsPerSoftness));
  }
  for (int stage = 0; stage < problem.stages(); ++stage) {
    const auto towards = [&](int step) {
      const int other = stage + step;
      const bool remote = other >= 0 && other < problem.stages() &&
                          problem.rank_of[other] != problem.rank_of[stage];
      return remote ? 2 * step * microbatches_ : 0;
    };
    for (int index = 0; index < kKinds; ++index) {
      const auto kind = static_cast<OpKind>(index);
      const int step = kind == OpKind::F ? 1 : is_backward(kind) ? -1 : 0;
      op_classes_.push_back({rules.costs[stage].time(kind), towards(-step), towards(step)});
    }
  }
}

void SoftPaths::set_softness(double softness) {
  softness_ = softness;
  steps_per_time_ = kStepsPerSoftness / softness;
}

inline void SoftPaths::advance(const Op& op, Lanes& heads) {
  const OpClass& own = op_class(op);
  const int index = slot(op);
  if (!is_compute(op.kind)) {
    heads.channel = join(heads.channel, heads.compute) + own.duration;
    if (op.kind == OpKind::Reload) {
      slots_[index].reloaded = heads.channel;
      slots_[index].reload_is_awaited = true;
    }
    return;
  }
  if (own.input != 0)
    heads.compute = join(heads.compute, slots_[index + own.input].head + latency_);
  if (op.kind != OpKind::W && slots_[index].reloaded != kNoPath) {
    heads.compute = join(heads.compute, slots_[index].reloaded);
    slots_[index].reload_is_awaited = false;
  }
  heads.compute += own.duration;
}

void SoftPaths::pass_forward(const Op& op, Lanes& heads) {
  advance(op, heads);
  if (op.kind != OpKind::F && !is_backward(op.kind)) return;
  Slot& own = slots_[slot(op)];
  own.head = heads.compute;
  own.reloaded = kNoPath;
}

void SoftPaths::pass_backward(const Op& op, Lanes& tails) {
  const OpClass& own = op_class(op);
  const int index = slot(op);
  if (!is_compute(op.kind)) {
    if (op.kind == OpKind::Reload) tails.channel = join(tails.channel, slots_[index].tail);
    tails.channel += own.duration;
    tails.compute = join(tails.compute, tails.channel);
    return;
  }
  if (own.output != 0) {
    tails.compute = join(tails.compute, slots_[index + own.output].tail + latency_);
  }
  tails.compute += own.duration;
  if (op.kind != OpKind::W) slots_[index].tail = tails.compute;
}

double SoftPaths::through(std::span<const Op> cells, Lanes heads, const Lanes& tails) {
  double all = kNoPath;
  bool has_reload = false;
  for (const Op& op : cells) {
    advance(op, heads);
    has_reload = has_reload || op.kind == OpKind::Reload;
    if (const int output = op_class(op).output; output != 0) {
      all = join(all, heads.compute + latency_ + slots_[slot(op) + output].tail);
    }
  }
  for (const Op& op : has_reload ? cells : cells.first(0)) {
    if (op.kind != OpKind::Reload) continue;
    Slot& own = slots_[slot(op)];
    if (own.reload_is_awaited) all = join(all, own.reloaded + own.tail);
    own.reloaded = kNoPath;
  }
  return join(join(all, heads.compute + tails.compute), heads.channel + tails.channel);
}

}  // namespace stagecraft::planner
