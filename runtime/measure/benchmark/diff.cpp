#include "runtime/measure/benchmark/diff.h"

#include <algorithm>
#include <cmath>

namespace stagecraft::benchmark {
namespace {

// For a case that only the run on `side` has. The other run may have a case that is printed alike,
// and differs only in its model or its microbatch.
Diff::Unmatched only_in(const std::string& side, const Case& what, const Results& other) {
  const bool reshaped = std::ranges::any_of(other.rows, [&](const Row& row) {
    Case like = row.what;
    like.model = what.model;
    like.seq = what.seq;
    like.microbatch_size = what.microbatch_size;
    return like == what;
  });
  return {what, "only " + side + (reshaped ? ": the other run's workload has another shape" : "")};
}

}  // namespace

const char* Diff::Match::change() const {
  if (!before.spread || !after.spread) return "too few steps to tell";
  if (std::abs(ratio() - 1) <= std::max(*before.spread, *after.spread)) return "within the spread";
  return ratio() > 1 ? "faster" : "slower";
}

Diff diff_of(const Results& before, const Results& after) {
  Diff diff{.emulated = before.environment.emulated || after.environment.emulated};
  for (const Row& old_row : before.rows) {
    const Case& what = old_row.what;
    const auto new_row = std::ranges::find(after.rows, what, &Row::what);
    if (new_row == after.rows.end()) {
      diff.unmatched.push_back(only_in("before", what, after));
    } else if (!new_row->measured) {
      const char* when = old_row.measured ? "did not run after: " : "ran in neither: ";
      diff.unmatched.push_back({what, when + new_row->reason});
    } else if (!old_row.measured) {
      diff.unmatched.push_back({what, "did not run before: " + old_row.reason});
    } else {
      diff.matches.push_back({what, *before.throughput(old_row), *after.throughput(*new_row)});
    }
  }
  for (const Row& row : after.rows) {
    if (std::ranges::count(before.rows, row.what, &Row::what) == 0)
      diff.unmatched.push_back(only_in("after", row.what, before));
  }

  const auto old_facts = before.facts();
  const auto new_facts = after.facts();
  for (std::size_t i = 0; i < old_facts.size(); ++i) {
    if (old_facts[i] != new_facts[i])
      diff.environment.push_back({old_facts[i][0], old_facts[i][1], new_facts[i][1]});
  }
  return diff;
}

}  // namespace stagecraft::benchmark
