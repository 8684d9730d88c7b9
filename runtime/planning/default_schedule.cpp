#include "runtime/planning/default_schedule.h"

#include <algorithm>
#include <array>
#include <limits>
#include <map>
#include <stdexcept>

#include "comm/gather.h"
#include "runtime/planning/estimates.h"
#include "scheduler/files/table_file.h"

namespace stagecraft {
namespace {

// The simplest come first. All of them give the bits of one rank.
constexpr std::array kCandidates = {"1f1b", "zb-h1", "zb-1p", "interleaved-zb", "zb-v", "v-half"};
// A later candidate must be faster by more than the costs' noise.
constexpr double kWorthwhile = 0.995;

struct Score {
  std::size_t candidate;
  double seconds;
  std::int64_t bytes;
};

LayoutRequest under(const char* schedule, LayoutRequest request) {
  request.schedule = schedule;
  return request;
}

// Tried with one microbatch, since a fitted table takes long to make.
bool suits(const Model& model, LayoutRequest request) {
  request.microbatches = 1;
  try {
    draft_table(model, request);
  } catch (const std::invalid_argument&) {
    return false;
  }
  return true;
}

// `scores` is in the candidates' order. The first sets the memory to keep within: it is 1F1B's,
// unless the chunks or the split rule that out.
Score best_of(const std::vector<Score>& scores, std::optional<std::int64_t> limit) {
  std::int64_t most = limit.value_or(std::numeric_limits<std::int64_t>::max());
  most = std::min(most, scores.front().bytes);
  const Score* best = nullptr;
  for (const Score& score : scores) {
    if (score.bytes > most) continue;
    if (best == nullptr || score.seconds < kWorthwhile * best->seconds) best = &score;
  }
  return best != nullptr ? *best : std::ranges::min(scores, {}, &Score::bytes);
}

}  // namespace

LayoutRequest first_default_candidate(const Model& model, const LayoutRequest& request) {
  const auto* const found = std::ranges::find_if(
      kCandidates, [&](const char* name) { return suits(model, under(name, request)); });
  const char* const simplest = request.chunks > 1 ? "interleaved-zb" : kCandidates[0];
  LayoutRequest first = under(found != kCandidates.end() ? *found : simplest, request);
  draft_table(model, first);  // which says what is wrong
  return first;
}

LayoutRequest choose_default_layout(ProcessGroup& group, const Model& model,
                                    const LayoutRequest& request, const Timings& timings) {
  // A pipeline of one rank has no bubble to fill.
  if (pipeline_ranks(request) == 1) return first_default_candidate(model, request);

  std::map<std::size_t, std::pair<Table, Split>> tried;
  std::vector<Score> own;
  group.agree([&] {
    for (std::size_t index = group.rank(); index < kCandidates.size(); index += group.size()) {
      try {
        const Layout layout = make_layout(model, under(kCandidates[index], request), timings);
        own.push_back({index, predicted_seconds(layout, timings), largest_total(layout)});
        tried[index] = {layout.table, layout.split};
      } catch (const std::invalid_argument&) {
        continue;  // this one does not suit the model, the ranks or the flags
      }
    }
  });
  std::vector<Score> scores;
  for (const std::vector<Score>& list : gather_lists(group, own))
    scores.insert(scores.end(), list.begin(), list.end());
  if (scores.empty()) return first_default_candidate(model, request);
  std::ranges::sort(scores, {}, &Score::candidate);

  const std::size_t best = best_of(scores, request.offload.limit).candidate;
  const int owner = static_cast<int>(best % group.size());
  const auto& [table, split] = tried[best];  // empty on the other ranks
  LayoutRequest chosen = under(kCandidates[best], request);
  chosen.table =
      parse_table(group.broadcast(group.rank() == owner ? format_table(table) : "", owner));
  chosen.blocks = blocks_of(gather_lists(group, split)[owner]);
  return chosen;
}

}  // namespace stagecraft
