#include "launch/command.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <ctime>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "launch/commands/plan/effort.h"
#include "launch/commands/plan/frontier.h"
#include "launch/standard_output.h"
#include "launch/table_output.h"
#include "runtime/output/output_file.h"
#include "scheduler/files/text.h"
#include "scheduler/planner/milp.h"
#include "scheduler/schedules.h"

namespace stagecraft::plan {
namespace {

using Starts = std::vector<std::pair<std::string, Table>>;

// Loading the libraries came before this, and was spent computing.
const double kProgramStart = planner::now() - static_cast<double>(std::clock()) / CLOCKS_PER_SEC;

class PlanCommand : public Command {
 public:
  void declare(Flags& flags) override {
    subject_.declare(flags);
    effort_.declare(flags);
    flags.add("--start", &start_path_, "a table of your own to improve on");
    flags.section("Other solvers");
    flags.add("--mps", &mps_path_, "write the MILP to this file").writes(FileKind::milp);
    flags.add("--solution", &solution_path_, "start from a solver's solution to that");
    output_.declare(flags);
    flags
        .add("--frontier", &frontier_path_,
             "an .svg file: step time against memory limit, for the planner and every schedule")
        .writes({{FileKind::picture, ".svg"}});
    flags
        .add("--frontier-limits", &frontier_limits_, "by default from 1/4 to 2 times 1F1B's memory")
        .at_least(0);
  }

  void run(ProcessGroup& group) override {
    const Subject subject(subject_, group);
    if (!frontier_path_.empty() || !frontier_limits_.empty()) return draw_frontier(subject);

    const std::vector<Candidate> candidates = subject.candidates(false);
    for (const Candidate& candidate : candidates) output_.check_size(candidate.problem.forwards());
    if (!mps_path_.empty()) planner::check_milp_size(only_problem(candidates, "--mps"));
    const auto [chosen, result] = effort_.plan(candidates, read_starts(candidates), kProgramStart);
    const Candidate& candidate = candidates[chosen];
    if (!mps_path_.empty())
      write_output(mps_path_, planner::mps_of(candidate.problem, result.value));
    for (const std::string& notice : result.notices) fmt::print(stderr, "note: {}\n", notice);

    const double limit = std::ranges::max(candidate.problem.limits);
    output_.take("plan", result.table, candidate.problem.costs,
                 subject_.memory_limits.empty() ? std::nullopt : std::optional(limit));
    output_.is_json() ? print_json(subject, candidate, result)
                      : print_text(subject, candidate, result);
  }

 private:
  void draw_frontier(const Subject& subject) const {
    if (frontier_path_.empty()) {
      throw std::invalid_argument(
          "--frontier-limits is given without --frontier; name an .svg file with that");
    }
    if (!(start_path_ + mps_path_ + solution_path_ + output_.path()).empty() ||
        !subject_.memory_limits.empty()) {
      throw std::invalid_argument(
          "--frontier makes many plans, but --memory-limit, --out, --start, --mps and --solution "
          "are for one; leave those out, and give limits with --frontier-limits");
    }
    write_output(frontier_path_,
                 trace_frontier(subject, effort_, frontier_limits_, output_.is_json()));
  }

  static const planner::Problem& only_problem(const std::vector<Candidate>& candidates,
                                              const char* flag) {
    if (candidates.size() == 1) return candidates[0].problem;
    throw std::invalid_argument(fmt::format(
        "{} is for one placement, but these flags allow {}; choose one with --placement", flag,
        candidates.size()));
  }

  Starts read_starts(const std::vector<Candidate>& candidates) const {
    Starts starts;
    if (!start_path_.empty()) {
      const Table& table = starts.emplace_back("--start", read_table(start_path_)).second;
      const auto can_use = [&](const Candidate& candidate) {
        return suits(table, candidate.problem) && score_of(table, candidate.problem).fits();
      };
      if (std::ranges::none_of(candidates, can_use)) {
        throw std::invalid_argument(fmt::format(
            "{} cannot start this plan: it needs the same size and placement, ops in microbatch "
            "order, and to fit in the limit; change the flags to match it",
            start_path_));
      }
    }
    if (solution_path_.empty()) return starts;
    const planner::Problem& problem = only_problem(candidates, "--solution");
    try {
      starts.emplace_back("--solution",
                          read_solution(problem, decode_text(read_bytes(solution_path_))));
    } catch (const std::invalid_argument& error) {
      throw std::invalid_argument(fmt::format("{}: {}", solution_path_, error.what()));
    }
    return starts;
  }

  void print_json(const Subject& subject, const Candidate& candidate,
                  const planner::Result& result) const {
    nlohmann::ordered_json json = {{"placement", name_of(candidate.placement)},
                                   {"objective", subject_.objective}};
    json.update(json_of(result));
    if (!candidate.stages.blocks.empty()) {
      json["split"] = candidate.stages.blocks;
      json["microbatch_size"] = subject.microbatch_size();
      json["fixed_memory"] = candidate.stages.fixed_memory;
    }
    output_.print_json(json);
  }

  void print_text(const Subject& subject, const Candidate& candidate,
                  const planner::Result& result) const {
    const auto& [start, value] = result.starts[0];
    const std::string& objective = subject_.objective;
    output_.print_text({output_.time_row("lower bound on the " + objective, result.lower_bound),
                        output_.time_row(fmt::format("best start ({})", start), value)});
    print_out("{} placement; {}\n", name_of(candidate.placement),
              result.is_optimal
                  ? "proven best"
                  : fmt::format("at most {} from the best", percent_text(result.gap())));
    print_out("the starts took {:.2f} s; the search gained {} in {:.2f} s", result.start_seconds,
              number_text(result.search.gain), result.search.seconds);
    if (result.binaries > 0) {
      print_out("; the MILP, of {} binaries, gained {} in {:.2f} s{}", result.binaries,
                number_text(result.milp.gain), result.milp.seconds,
                result.bound_is_milps ? ", and raised the bound" : "");
    }
    print_out("\n");
    if (!mps_path_.empty()) print_out("wrote {}\n", mps_path_);
    if (candidate.stages.blocks.empty()) return;
    print_out(
        "in seconds, and bytes of activations; train it with --schedule {} --split {} "
        "--microbatch-size {}\n",
        output_.path().ends_with(".csv") ? output_.path() : "FILE.csv",
        fmt::join(candidate.stages.blocks, ","), subject.microbatch_size());
  }

  SubjectFlags subject_;
  Effort effort_;
  TableOutput output_;
  std::string start_path_;
  std::string mps_path_;
  std::string solution_path_;
  std::string frontier_path_;
  std::vector<double> frontier_limits_;
};

}  // namespace
}  // namespace stagecraft::plan

std::unique_ptr<stagecraft::Command> stagecraft::make_plan_command() {
  return std::make_unique<plan::PlanCommand>();
}
