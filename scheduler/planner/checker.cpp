#include "scheduler/planner/checker.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <iterator>
#include <stdexcept>
#include <string>
#include <utility>

namespace stagecraft::planner {
namespace {

[[noreturn]] void reject(const std::string& fault) {
  throw std::logic_error("the checker rejects the planner's table: " + fault);
}

void expect(bool holds, const Op& op, const char* fault) {
  if (!holds) reject(fmt::format("{} {}", to_string(op), fault));
}

bool agree(double one, double other) {
  return std::abs(one - other) <= 1e-12 * std::max(std::abs(one), std::abs(other));
}

class Checker {
 public:
  Checker(const Problem& problem, const Timeline& timeline)
      : problem_(problem),
        timeline_(timeline),
        found_(problem_.stages(), std::vector<Found>(problem.microbatches)) {}

  void run(double objective) {
    const int ranks = problem_.ranks();
    if (std::ssize(timeline_.ranks) != ranks) reject("the ranks are not all there");
    for (int rank = 0; rank < ranks; ++rank) {
      for (const TimedOp& timed : timeline_.ranks[rank].ops) note(rank, timed);
      for (const TimedOp& timed : timeline_.ranks[rank].channel) note(rank, timed);
    }
    for (int stage = 0; stage < problem_.stages(); ++stage) {
      for (int microbatch = 0; microbatch < problem_.microbatches; ++microbatch) {
        check_activation(stage, microbatch);
      }
    }
    double measured = 0;
    for (int rank = 0; rank < ranks; ++rank) {
      check_row(rank);
      check_memory(rank);
      const std::vector<TimedOp>& ops = timeline_.ranks[rank].ops;
      const double begin = problem_.objective == Objective::Span ? ops.front().start : 0;
      measured = std::max(measured, ops.back().end - begin);
    }
    check_channels();
    if (!agree(measured, objective)) {
      reject(fmt::format("the objective is {}, and not {}", measured, objective));
    }
  }

 private:
  struct Found {
    const TimedOp* forward = nullptr;
    const TimedOp* backward = nullptr;
    const TimedOp* weight = nullptr;  // a BW is both
    const TimedOp* offload = nullptr;
    const TimedOp* reload = nullptr;
  };

  void note(int rank, const TimedOp& timed) {
    const auto [stage, microbatch, kind] = timed.op;
    expect(stage >= 0 && stage < problem_.stages() && microbatch >= 0 &&
               microbatch < problem_.microbatches,
           timed.op, "is outside the problem");
    expect(problem_.rank_of[stage] == rank, timed.op, "is on the wrong rank");
    const StageCost& cost = problem_.costs.of(stage);
    Found& found = found_[stage][microbatch];
    double duration = 0;
    const auto claim = [&](const TimedOp*& place, double time) {
      expect(std::exchange(place, &timed) == nullptr, timed.op, "repeats work");
      duration += time;
    };
    if (kind == OpKind::F) claim(found.forward, cost.f);
    if (kind == OpKind::B || kind == OpKind::BW) claim(found.backward, cost.b);
    if (kind == OpKind::W || kind == OpKind::BW) claim(found.weight, cost.w);
    if (kind == OpKind::Offload || kind == OpKind::Reload) {
      expect(cost.offload.has_value(), timed.op, "has no offload time");
      claim(kind == OpKind::Offload ? found.offload : found.reload, cost.offload.value_or(0));
    }
    expect(agree(timed.start + duration, timed.end), timed.op, "takes the wrong time");
  }

  // The compute ops of a stage are in one list, so their addresses give their order.
  void check_activation(int stage, int microbatch) const {
    const Found& own = found_[stage][microbatch];
    const Op name = {stage, microbatch, OpKind::F};
    expect(own.forward != nullptr && own.backward != nullptr && own.weight != nullptr &&
               (own.offload == nullptr) == (own.reload == nullptr),
           name, "is missing, or one of its ops is");
    expect(own.forward < own.backward && own.backward <= own.weight, name,
           "has its ops out of order");
    if (own.offload != nullptr && own.reload != nullptr) {
      expect(own.offload->start >= own.forward->end && own.reload->start >= own.offload->end, name,
             "is moved too early");
    }
    if (microbatch == 0) return;
    const Found& last = found_[stage][microbatch - 1];
    expect(last.backward < own.backward && last.weight < own.weight, name,
           "has a gradient out of microbatch order");
  }

  void check_row(int rank) const {
    double free_at = 0;
    for (const auto& [op, start, end] : timeline_.ranks[rank].ops) {
      double earliest = free_at;
      const int source = op.kind == OpKind::F ? op.stage - 1 : op.stage + 1;
      if (op.kind != OpKind::W && source >= 0 && source < problem_.stages()) {
        const Found& producer = found_[source][op.microbatch];
        const double hop = problem_.rank_of[source] == rank ? 0 : problem_.costs.latency;
        earliest = std::max(
            earliest, (op.kind == OpKind::F ? producer.forward : producer.backward)->end + hop);
      }
      const Found& own = found_[op.stage][op.microbatch];
      if (own.backward->op == op && own.reload != nullptr)
        earliest = std::max(earliest, own.reload->end);
      expect(agree(start, earliest), op,
             start < earliest ? "starts too early" : "waits for nothing");
      free_at = end;
    }
  }

  void check_memory(int rank) const {
    std::vector<std::pair<double, double>> changes;  // when, and by how much
    for (const auto* lane : {&timeline_.ranks[rank].ops, &timeline_.ranks[rank].channel}) {
      for (const auto& [op, start, end] : *lane) {
        const double x = problem_.costs.of(op.stage).held_after_f;
        const double y = problem_.costs.of(op.stage).held_after_b;
        if (op.kind == OpKind::F || op.kind == OpKind::Reload) {
          changes.emplace_back(start, x);
        } else {
          changes.emplace_back(end, op.kind == OpKind::W ? -y : op.kind == OpKind::B ? y - x : -x);
        }
      }
    }
    std::ranges::sort(changes);
    double held = 0;
    for (std::size_t i = 0; i + 1 < changes.size(); ++i) {
      held += changes[i].second;
      if (changes[i + 1].first > changes[i].first && held > problem_.limits[rank] * (1 + 2e-9)) {
        reject(fmt::format("rank {} holds {} at time {}", rank, held, changes[i].first));
      }
    }
  }

  void check_channels() const {
    std::vector<std::vector<TimedOp>> channels(problem_.ranks());
    for (int rank = 0; rank < problem_.ranks(); ++rank) {
      std::ranges::copy(timeline_.ranks[rank].channel,
                        std::back_inserter(channels[rank / problem_.costs.ranks_per_channel]));
    }
    for (std::vector<TimedOp>& all : channels) {
      std::ranges::sort(all, {},
                        [](const TimedOp& timed) { return std::pair(timed.start, timed.end); });
      for (std::size_t i = 1; i < all.size(); ++i) {
        expect(all[i].start >= all[i - 1].end, all[i].op, "finds its channel busy");
      }
    }
  }

  const Problem& problem_;
  const Timeline& timeline_;
  std::vector<std::vector<Found>> found_;  // by stage and microbatch
};

}  // namespace

void check_plan(const Problem& problem, const Timeline& timeline, double objective) {
  Checker(problem, timeline).run(objective);
}

}  // namespace stagecraft::planner
