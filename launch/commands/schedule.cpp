#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "launch/command.h"
#include "launch/flags/cost_flags.h"
#include "launch/standard_output.h"
#include "launch/table_output.h"
#include "launch/text_table.h"
#include "runtime/require.h"
#include "scheduler/files/size_flags.h"
#include "scheduler/formulas.h"
#include "scheduler/schedules.h"

namespace stagecraft {
namespace {

using Json = nlohmann::ordered_json;

class ScheduleCommand : public Command {
 public:
  void declare(Flags& flags) override {
    flags.add("schedule", &name_, "a schedule's name or a CSV table; with none, lists the names");
    flags.section("Size (a table file has its own)");
    flags.add_count("--ranks", &ranks_, fmt::format("by default {}", kUsualRanks));
    flags.add_count("--microbatches", &microbatches_, "by default 2 for each rank");
    flags.add_count("--chunks", &chunks_, "stages on each rank, if the schedule allows a choice");
    declare_cost_flags(flags, costs_);
    flags.add("--memory-limit", &memory_limit_, "per rank, in the unit of --memory").at_least(0);
    output_.declare(flags);
  }

  void run(ProcessGroup& /*group*/) override {
    if (name_.empty()) return list_schedules();
    std::optional<Formula> formula;
    if (names_table_file(name_)) {
      take_file();
    } else {
      formula = take_generated();
    }
    if (output_.is_json()) {
      return output_.print_json(
          {{"bubble_by_formula", formula ? Json(formula->bubble()) : Json()}});
    }
    if (!formula) return output_.print_text({});
    output_.print_text({{fmt::format("span by formula, idle = {}", formula->idle_expression),
                         number_text(formula->span()), percent_text(formula->bubble())}});
  }

 private:
  void list_schedules() const {
    require(output_.path().empty(),
            "--out needs a schedule; `stagecraft schedule` lists the names");
    Json summaries;
    TableOutput::Rows rows = {{"schedule", "what it is"}};
    for (const std::string& name : schedule_names()) {
      summaries[name] = schedule_summary(name);
      rows.push_back({name, std::string(schedule_summary(name))});
    }
    print_out("{}\n", output_.is_json()
                          ? json_text({{"schedules", summaries}})
                          : text_table(rows, 2) + "\nTry: stagecraft schedule zb-v --ranks 4");
  }

  void take_file() {
    Table table = read_table(name_);
    check_size_flags(table, name_, ranks_, microbatches_, chunks_);
    output_.check_size(std::int64_t{table.stages} * table.microbatches);
    const Costs costs = costs_.resolve(stage_shares(name_, table.stages));
    if (memory_limit_) check_memory(name_, table, costs, *memory_limit_);
    output_.take(name_, std::move(table), costs, memory_limit_);
  }

  std::optional<Formula> take_generated() {
    ScheduleRequest request = {
        .ranks = ranks_.value_or(kUsualRanks), .chunks = chunks_, .memory_limit = memory_limit_};
    request.microbatches = microbatches_.value_or(2 * std::min(request.ranks, kMaxRanks));
    const int stages = schedule_shape(name_, request).stages;
    output_.check_size(std::int64_t{stages} * request.microbatches);
    request.costs = costs_.resolve(stage_shares(name_, stages));
    output_.take(name_, make_schedule(name_, request), request.costs, memory_limit_);
    return closed_formula(name_, request);
  }

  std::string name_;
  std::optional<int> ranks_;
  std::optional<int> microbatches_;
  std::optional<int> chunks_;
  ListedCosts costs_;
  std::optional<double> memory_limit_;
  TableOutput output_;
};

}  // namespace

std::unique_ptr<Command> make_schedule_command() { return std::make_unique<ScheduleCommand>(); }

}  // namespace stagecraft
