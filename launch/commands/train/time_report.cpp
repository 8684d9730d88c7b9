#include "launch/commands/train/time_report.h"

#include <fmt/core.h>

#include "launch/text_table.h"
#include "runtime/profile/step_history.h"
#include "runtime/units.h"

namespace stagecraft {

TimeReport time_report(const PreparedRun& job, const std::vector<StepSpans>& steps) {
  const Plan& plan = job.layout().plan;
  TimeReport report{.measured = summarize_steps(plan, steps)};
  if (job.plan().timings_are_estimates) return report;
  report.predicted = summarize(plan, predict_step(job.layout(), job.timings()));
  report.slow = find_slow_rank(report.measured, *report.predicted);
  return report;
}

std::string describe_times(const TimeReport& report, const std::vector<std::string>& hosts) {
  const auto both = [&](const auto& text_of) {
    return text_of(report.measured) +
           (report.predicted ? fmt::format(" ({})", text_of(*report.predicted)) : "");
  };
  using Rank = StepSummary::Rank;
  std::vector<std::vector<std::string>> rows = {
      {"rank", "compute", "wait", "optimizer", "of the wait, transfers"}};
  for (std::size_t rank = 0; rank < hosts.size(); ++rank) {
    std::vector<std::string>& row = rows.emplace_back(1, std::to_string(rank));
    for (double Rank::*figure :
         {&Rank::compute, &Rank::wait, &Rank::optimizer, &Rank::exposed_transfer}) {
      row.push_back(
          both([&](const StepSummary& step) { return format_seconds(step.ranks[rank].*figure); }));
    }
  }
  const auto bubble_by = [&](double StepSummary::*stretch) {
    return both([&](const StepSummary& step) {
      return fmt::format("{:.1f}%", 100 * step.bubble(step.*stretch));
    });
  };

  std::string text = fmt::format(
      "\nA typical step of the last few, as measured{}:\n{}step {}; bubble {} by makespan, {} by "
      "span\n",
      report.predicted ? " (and as simulated)" : "", text_table(rows, 1),
      both([](const StepSummary& step) { return format_seconds(step.step); }),
      bubble_by(&StepSummary::makespan), bubble_by(&StepSummary::span));
  if (report.slow) {
    text += fmt::format(
        "rank {} on {} is slow: for the work it has, it computes {:.0f}% longer than the others\n",
        report.slow->rank, hosts[report.slow->rank], 100 * (report.slow->factor - 1));
  }
  return text;
}

}  // namespace stagecraft
