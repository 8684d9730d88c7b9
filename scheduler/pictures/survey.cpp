#include "scheduler/pictures/survey.h"

namespace stagecraft {

TimelineSurvey::TimelineSurvey(const Timeline& timeline) {
  for (const Timeline::Rank& rank : timeline.ranks) {
    std::vector<int>& stages = stages_.emplace_back();
    for (const TimedOp& timed : rank.ops) {
      begin = ops == 0 ? timed.start : std::min(begin, timed.start);
      end = ops == 0 ? timed.end : std::max(end, timed.end);
      ++ops;
      kinds_.insert(timed.op.kind);
      const auto place = std::ranges::lower_bound(stages, timed.op.stage);
      if (place == stages.end() || *place != timed.op.stage) stages.insert(place, timed.op.stage);
    }
    ops += rank.channel.size();
    for (const TimedOp& timed : rank.channel) kinds_.insert(timed.op.kind);
    has_light_ops = has_light_ops || stages.size() > 1;
  }
}

}  // namespace stagecraft
