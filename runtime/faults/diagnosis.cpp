#include "runtime/faults/diagnosis.h"

#include <fmt/core.h>

#include <algorithm>

#include "runtime/units.h"

namespace stagecraft {
namespace {

// The culprit's neighbours, which are the likeliest to be waiting for it.
std::string describe_others(const std::vector<RankWatch>& ranks, int culprit) {
  constexpr int kReach = 3;
  std::string text;
  const int last = std::min<int>(culprit + kReach, std::ssize(ranks) - 1);
  for (int rank = std::max(0, culprit - kReach); rank <= last; ++rank) {
    if (rank == culprit || ranks[rank].host.empty()) continue;
    text +=
        fmt::format("\n  rank {} on {} was {}", rank, ranks[rank].host, ranks[rank].activity.what);
  }
  return text;
}

}  // namespace

std::optional<std::string> find_stall(const std::vector<RankWatch>& ranks, double patience) {
  const auto stuck_for = [](const RankWatch& rank) { return rank.activity.waits ? 0 : rank.still; };
  const auto quietest = std::ranges::max_element(ranks, {}, &RankWatch::silent);
  const auto stuck = std::ranges::max_element(ranks, {}, stuck_for);
  const auto latest = std::ranges::min_element(ranks, {}, &RankWatch::still);
  if (std::max({quietest->silent, stuck_for(*stuck), latest->still}) < patience)
    return std::nullopt;

  const auto blame = [&](auto culprit, const std::string& symptom, const char* remedy) {
    const int rank = static_cast<int>(culprit - ranks.begin());
    return fmt::format("rank {} on {} {} while {}, which --timeout does not allow; {}{}", rank,
                       culprit->host, symptom, culprit->activity.what, remedy,
                       describe_others(ranks, rank));
  };
  // Silence goes first: a rank that is gone makes others stand still, some of them in mid-op.
  if (quietest->silent >= patience / 3) {
    return blame(quietest, fmt::format("fell silent {} ago", format_seconds(quietest->silent)),
                 "check that process, its host and the network, and resume with the run's --out");
  }
  if (stuck_for(*stuck) > 0) {
    return blame(stuck, fmt::format("has made no progress for {}", format_seconds(stuck->still)),
                 "check its device and disks, or raise the timeout if that work is just slow");
  }
  return blame(latest,
               fmt::format("was the last to make progress, {} ago, and stopped",
                           format_seconds(latest->still)),
               "all ranks wait for one another, so check the links between their devices");
}

}  // namespace stagecraft
