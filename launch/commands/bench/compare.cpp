#include "launch/commands/bench/compare.h"

#include <algorithm>
#include <cmath>

namespace stagecraft::throughput {
namespace {

Comparison::Match match(const Case& what, const Figures& before, const Figures& after) {
  const double ratio = after.tokens_per_second / before.tokens_per_second;
  Verdict verdict = ratio > 1 ? Verdict::faster : Verdict::slower;
  if (!before.spread || !after.spread) {
    verdict = Verdict::unknown_spread;
  } else if (std::abs(ratio - 1) <= std::max(*before.spread, *after.spread)) {
    verdict = Verdict::within_spread;
  }
  return {what, before, after, ratio, verdict};
}

// `side` holds the case. The other may hold what looks like it in a table, and is not.
std::string absence(const Case& what, const std::string& side, const Results& other) {
  const auto reshaped = [&](const Row& row) {
    Case like = row.what;
    like.model = what.model;
    like.seq = what.seq;
    like.microbatch_size = what.microbatch_size;
    return like == what;
  };
  return "only " + side +
         (std::ranges::any_of(other.rows, reshaped) ? ": the other run's workload has another shape"
                                                    : "");
}

}  // namespace

const char* name_of(Verdict verdict) {
  switch (verdict) {
    case Verdict::faster: return "faster";
    case Verdict::slower: return "slower";
    case Verdict::within_spread: return "within the spread";
    case Verdict::unknown_spread: break;
  }
  return "too few steps to tell";
}

Comparison compare(const Results& before, const Results& after) {
  Comparison result{.emulated = before.environment.emulated || after.environment.emulated};
  for (const Row& old_row : before.rows) {
    const Case& what = old_row.what;
    const auto new_row = std::ranges::find(after.rows, what, &Row::what);
    if (new_row == after.rows.end()) {
      result.unmatched.push_back({what, absence(what, "before", after)});
      continue;
    }
    const std::optional<Figures> old_figures = figures_of(before, old_row);
    const std::optional<Figures> new_figures = figures_of(after, *new_row);
    if (old_figures && new_figures) {
      result.matches.push_back(match(what, *old_figures, *new_figures));
    } else if (new_figures) {
      result.unmatched.push_back({what, "did not run before: " + old_row.reason});
    } else {
      result.unmatched.push_back(
          {what, (old_figures ? "did not run after: " : "ran in neither: ") + new_row->reason});
    }
  }
  for (const Row& row : after.rows) {
    if (std::ranges::count(before.rows, row.what, &Row::what) > 0) continue;
    result.unmatched.push_back({row.what, absence(row.what, "after", before)});
  }

  const std::vector<Fact> old_facts = facts_of(before.environment);
  const std::vector<Fact> new_facts = facts_of(after.environment);
  for (std::size_t i = 0; i < old_facts.size(); ++i) {
    if (old_facts[i].text == new_facts[i].text) continue;
    result.differences.push_back({old_facts[i].label, old_facts[i].text, new_facts[i].text});
  }
  return result;
}

}  // namespace stagecraft::throughput
