#include "launch/commands/plan/effort.h"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <csignal>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "scheduler/planner/bounds.h"

namespace stagecraft::plan {
namespace {

constexpr double kUsualSeconds = 5;
constexpr double kSecondsToPrintAndExit = 0.15;

std::atomic<bool> interrupted = false;

// A second Ctrl-C ends the program.
void note_interrupt(int signal) {
  interrupted = true;
  std::signal(signal, SIG_DFL);
}

// Of the limits that would do for some candidate, the lowest.
[[noreturn]] void refuse_limits(const std::vector<Candidate>& candidates) {
  std::vector<double> lowest;
  for (const Candidate& candidate : candidates) {
    std::vector<double> least = planner::least_memory(candidate.problem);
    for (std::size_t rank = 0; rank < candidate.stages.fixed_memory.size(); ++rank) {
      least[rank] += candidate.stages.fixed_memory[rank];
    }
    if (lowest.empty() || std::ranges::max(least) < std::ranges::max(lowest)) lowest = least;
  }
  if (candidates[0].stages.fixed_memory.empty()) {
    throw planner::TooLittleMemory(candidates[0].problem.limits, lowest);
  }
  throw std::invalid_argument(fmt::format(
      "the model does not fit in the memory limit: the smallest possible is {:.0f} bytes; raise "
      "--memory-limit to that, or use more ranks or a smaller --microbatch-size",
      std::ceil(std::ranges::max(lowest))));
}

}  // namespace

void Effort::declare(Flags& flags) {
  flags.section("Effort");
  flags
      .add("--time-limit", &time_limit_,
           fmt::format("seconds; by default {}, or none with --iterations", kUsualSeconds))
      .at_least(0);
  flags.add("--iterations", &iterations_, "of the search; with the seed, they fix the result")
      .at_least(0);
  flags.add("--seed", &seed_, "of the search");
  flags.add("--solver", &solver_, "auto is the search, and the MILP on small problems")
      .one_of({"auto", "search", "milp"});
  flags.add("--cache", &cache_folder_, "a folder of solved cases, which also start near ones")
      .writes(FileKind::plan_cache);
}

Choice Effort::plan(const std::vector<Candidate>& candidates,
                    const std::vector<std::pair<std::string, Table>>& starts, double began) const {
  if (!interrupted) std::signal(SIGINT, note_interrupt);
  planner::Budget budget = {.stop = &interrupted};
  if (iterations_) budget.iterations = *iterations_;
  if (time_limit_ || !iterations_) {
    const double seconds = time_limit_.value_or(kUsualSeconds);
    // Starting the program counts too, but may not take more than half.
    const double start = planner::now();
    budget.deadline = std::max(began + seconds - kSecondsToPrintAndExit, start + seconds / 2);
  }
  planner::Options options = {.seed = static_cast<std::uint64_t>(seed_),
                              .cache_folder = cache_folder_};
  if (solver_ != "auto")
    options.solver = solver_ == "milp" ? planner::Solver::Milp : planner::Solver::Search;

  std::optional<Choice> best;
  double bound = planner::kInfinity;
  double unproven = planner::kInfinity;  // the lowest bound that its candidate has not met
  for (std::size_t index = 0; index < candidates.size(); ++index) {
    const planner::Problem& problem = candidates[index].problem;
    if (best && planner::meets(best->result.value, planner::lower_bounds(problem).objective))
      continue;
    options.budget = budget.share_of_time(1.0 / static_cast<double>(candidates.size() - index));
    options.starts = starts;
    std::erase_if(options.starts, [&](const auto& start) { return !suits(start.second, problem); });
    try {
      planner::Result result = planner::plan(problem, options);
      bound = std::min(bound, result.lower_bound);
      if (!result.is_optimal) unproven = std::min(unproven, result.lower_bound);
      if (!best || result.value < best->result.value) best = {index, std::move(result)};
    } catch (const planner::TooLittleMemory&) {  // NOLINT(bugprone-empty-catch): another may fit
    }
  }
  if (!best) refuse_limits(candidates);
  best->result.lower_bound = bound;
  best->result.is_optimal = planner::meets(best->result.value, unproven);
  return *std::move(best);
}

nlohmann::ordered_json json_of(const planner::Result& result) {
  nlohmann::ordered_json starts;
  for (const auto& [name, value] : result.starts) starts[name] = value;
  return {
      {"lower_bound", result.lower_bound},
      {"gap", result.gap()},
      {"optimal", result.is_optimal},
      {"origin", result.origin},
      {"start",
       {{"value", result.starts[0].second}, {"seconds", result.start_seconds}, {"tried", starts}}},
      {"search",
       {{"gain", result.search.gain},
        {"seconds", result.search.seconds},
        {"iterations", result.iterations}}},
      {"milp",
       {{"gain", result.milp.gain},
        {"seconds", result.milp.seconds},
        {"binaries", result.binaries},
        {"rows", result.rows},
        {"nodes", result.nodes},
        {"raised_bound", result.bound_is_milps}}}};
}

}  // namespace stagecraft::plan
