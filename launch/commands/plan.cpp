#include <fmt/ranges.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <csignal>
#include <ctime>
#include <nlohmann/json.hpp>

#include "launch/command.h"
#include "launch/flags/cost_flags.h"
#include "launch/flags/model_flags.h"
#include "launch/standard_output.h"
#include "launch/table_output.h"
#include "launch/text_table.h"
#include "runtime/output/output_file.h"
#include "runtime/planning/offline/frontier.h"
#include "runtime/require.h"
#include "scheduler/planner/milp.h"

namespace stagecraft {
namespace {

// The time limit also counts the loading of the libraries, which took CPU time before this line
// ran.
const double kProgramStart = planner::now() - static_cast<double>(std::clock()) / CLOCKS_PER_SEC;

std::atomic<bool> interrupted = false;

// The first Ctrl-C ends the search with the best table so far, and a second ends the program.
void note_interrupt(int signal) {
  interrupted = true;
  std::signal(signal, SIG_DFL);
}

std::string describe_frontier(const offline::Frontier& frontier) {
  const auto text = [](double value) {
    return std::isnan(value) ? "-" : fmt::format("{:.7g}", value);
  };
  TableOutput::Rows rows = {{"limit", "best named", "its time", "pipeoffload", "plan", "placement",
                             "start", "less search", "less MILP", "bound"}};
  for (const offline::FrontierPoint& point : frontier) {
    const auto best =
        std::ranges::min_element(point.schedules, {}, [](auto& each) { return each.second; });
    const std::string name = best == point.schedules.end() ? "-" : best->first;
    auto& row = rows.emplace_back(std::vector{text(point.limit), name, text(point.time_of(name)),
                                              text(point.time_of("pipeoffload"))});
    if (point.plan) {
      const auto& [placed, result] = *point.plan;
      row.insert(row.end(), {text(result.value), std::string(name_of(placed.placement)),
                             text(result.starts[0].second), text(result.search.gain),
                             text(result.milp.gain), text(result.lower_bound)});
    }
    row.resize(rows[0].size(), "-");
  }
  return text_table(rows, 0);
}

class PlanCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    flags.section("Size");
    flags
        .add_count(
            "--ranks", &request_.ranks,
            fmt::format("ranks in the pipeline; by default the profile's, or {}", kUsualRanks))
        .at_most(kMaxRanks);
    flags.add_count("--microbatches", &request_.microbatches,
                    "by default 2 for each rank, or with a model as in `train`");
    flags.add_count("--chunks", &request_.chunks,
                    "stages on each rank; by default 1 for linear, and otherwise 2");
    flags
        .add("--placement", &request_.placement,
             "how the stages lie on the ranks; auto tries each way that --chunks allows")
        .one_of({"linear", "loop", "v", "auto"});
    flags
        .add("--objective", &request_.objective,
             "what to shorten: the whole step, or the longest rank's part of it")
        .one_of({"makespan", "span"});
    declare_cost_flags(flags, request_.costs);
    flags
        .add(
            "--memory-limit", &request_.memory_limits,
            "one for all ranks, or one for each. It is in the unit of --memory, or with a model it "
            "counts all bytes on a device")
        .at_least(0);
    model_.declare(flags);
    flags.section("Costs from a model, in place of the stages' costs");
    source_.declare(flags);
    flags
        .add("--offload-bandwidth", &request_.offload_bandwidth,
             "bytes a second; without this flag, nothing is offloaded")
        .at_least(1);

    flags.section("Effort");
    flags
        .add("--time-limit", &effort_.time_limit,
             fmt::format("in seconds; by default {}, or no limit with --iterations",
                         offline::kUsualSeconds))
        .at_least(0);
    flags
        .add("--iterations", &effort_.iterations,
             "steps of the search; the same count and seed give the same table")
        .at_least(0);
    flags.add("--seed", &seed_, "the random seed of the search");
    flags
        .add("--solver", &solver_,
             "auto runs the search, and also the MILP if the problem is small")
        .one_of({"auto", "search", "milp"});
    flags
        .add("--cache", &effort_.options.cache_folder,
             "a folder that keeps solved problems, and helps to start similar ones")
        .writes(FileKind::plan_cache);
    flags.add("--start", &start_path_, "a table of your own to improve on");
    flags.section("Other solvers");
    flags.add("--mps", &mps_path_, "write the MILP to this file").writes(FileKind::milp);
    flags.add("--solution", &solution_path_, "start from another solver's solution to the MILP");
    output_.declare(flags);
    flags
        .add("--frontier", &frontier_path_,
             "an .svg file: step time against memory limit, for the planner and every schedule")
        .writes({{FileKind::picture, ".svg"}});
    flags
        .add("--frontier-limits", &frontier_limits_,
             "the limits to plan for; by default from 1/4 to 2 times 1F1B's memory")
        .at_least(0);
  }

  void run(ProcessGroup& /*group*/) override {
    if (model_.given() || source_.given()) {
      require(request_.costs == ListedCosts{.ranks_per_channel = request_.costs.ranks_per_channel},
              "there are both a model and --time, --latency, --memory or --offload-time, but the "
              "costs have one source; leave one out");
      request_.run = {.model = model_.resolve()};
      request_.source = source_.resolve();
    }
    require(request_.run || !request_.offload_bandwidth,
            "--offload-bandwidth needs a model; give one, or --offload-time");
    const offline::ProblemBuilder builder(request_);
    effort_.options.budget.stop = &interrupted;
    effort_.options.seed = seed_;
    if (solver_ != "auto")
      effort_.options.solver = solver_ == "milp" ? planner::Solver::Milp : planner::Solver::Search;
    if (!frontier_path_.empty() || !frontier_limits_.empty()) return draw_frontier(builder);

    const std::vector<offline::PlacedProblem> problems = builder.problems(/*may_recut=*/false);
    for (const auto& placed : problems) output_.check_size(placed.problem.forwards());
    if (!mps_path_.empty()) planner::check_milp_size(only_problem(problems, "--mps"));
    auto& starts = effort_.options.starts;
    if (!start_path_.empty()) starts.emplace_back("--start", read_start(start_path_, problems));
    if (!solution_path_.empty())
      starts.emplace_back("--solution", read_solved_start(solution_path_, problems));

    std::signal(SIGINT, note_interrupt);
    const offline::BestPlan best = plan_best(problems, effort_, kProgramStart);
    const planner::Problem& problem = best.placed.problem;
    if (!mps_path_.empty()) write_output(mps_path_, planner::mps_of(problem, best.result.value));
    print_to_stderr("note", best.result.notices);
    const double limit = std::ranges::max(problem.limits);
    output_.take("plan", best.result.table, problem.costs,
                 request_.memory_limits.empty() ? std::nullopt : std::optional(limit));
    output_.is_json() ? print_json(builder, best) : print_text(builder, best);
  }

 private:
  void draw_frontier(const offline::ProblemBuilder& builder) const {
    require(!frontier_path_.empty(),
            "--frontier-limits is given without --frontier; name an .svg file with that");
    require((start_path_ + mps_path_ + solution_path_ + output_.path()).empty() &&
                request_.memory_limits.empty(),
            "--frontier makes many plans, but --memory-limit, --out, --start, --mps and --solution "
            "are for one; leave those out, and give limits with --frontier-limits");
    std::signal(SIGINT, note_interrupt);
    const offline::Frontier frontier = trace_frontier(builder, effort_, frontier_limits_);
    print_out("{}\n", output_.is_json() ? json_text(json_of(frontier, builder))
                                        : describe_frontier(frontier));
    write_output(frontier_path_, svg_of(frontier, builder));
  }

  void print_json(const offline::ProblemBuilder& builder, const offline::BestPlan& best) const {
    nlohmann::ordered_json json = {{"placement", name_of(best.placed.placement)},
                                   {"objective", request_.objective}};
    json.update(offline::json_of(best.result));
    if (builder.has_model()) {
      json["split"] = best.placed.stages.blocks;
      json["microbatch_size"] = builder.microbatch_size();
      json["fixed_memory"] = best.placed.stages.fixed_memory;
    }
    output_.print_json(json);
  }

  void print_text(const offline::ProblemBuilder& builder, const offline::BestPlan& best) const {
    const auto& [placed, result] = best;
    const auto& [start, value] = result.starts[0];
    output_.print_text(
        {output_.time_row("lower bound on the " + request_.objective, result.lower_bound),
         output_.time_row(fmt::format("best start ({})", start), value)});
    print_out("{} placement; {}\n", name_of(placed.placement),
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
    if (!builder.has_model()) return;
    print_out(
        "in seconds, and bytes of activations; train it with --schedule {} --split {} "
        "--microbatch-size {}\n",
        output_.path().ends_with(".csv") ? output_.path() : "FILE.csv",
        fmt::join(placed.stages.blocks, ","), builder.microbatch_size());
  }

  offline::PlanRequest request_;
  ModelFlags model_;
  CostSourceFlags source_;
  offline::Effort effort_;
  std::int64_t seed_ = 0;
  std::string solver_ = "auto";
  std::string start_path_;
  std::string mps_path_;
  std::string solution_path_;
  TableOutput output_;
  std::string frontier_path_;
  std::vector<double> frontier_limits_;
};

}  // namespace

std::unique_ptr<Command> make_plan_command() { return std::make_unique<PlanCommand>(); }

}  // namespace stagecraft
