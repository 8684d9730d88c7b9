#include <nlohmann/json.hpp>

#include "launch/command.h"
#include "launch/standard_output.h"
#include "launch/text_table.h"
#include "scheduler/evaluate.h"
#include "scheduler/published_bubbles.h"

namespace stagecraft {
namespace {

class ZeroBubbleCommand : public Command {
 public:
  void declare(Flags& flags) override {
    flags.add("--table", &only_table_, "which of the paper's tables; by default both")
        .one_of({"5", "8"});
    flags.add("--ranks", &max_ranks_, "leave out settings with more ranks than this").at_least(8);
    flags.add("--json", &json_, "print one JSON object");
  }

  void run(ProcessGroup& /*group*/) override {
    std::vector<std::vector<std::string>> rows = {
        {"table", "model", "schedule", "ranks", "microbatches", "paper", "ours", "by makespan"}};
    nlohmann::ordered_json results = nlohmann::ordered_json::array();
    for (const PublishedSetting& setting : published_bubbles()) {
      const std::string table = std::to_string(setting.table);
      if (!only_table_.empty() && only_table_ != table) continue;
      for (const auto& [schedule, request, rate] : setting.bubbles) {
        if (request.ranks > max_ranks_) continue;
        const Evaluation ours = evaluate(make_schedule(schedule, request), request.costs);
        rows.push_back({table, setting.model, schedule, std::to_string(request.ranks),
                        std::to_string(request.microbatches), fmt::format("{:.4f}", rate),
                        fmt::format("{:.4f}", ours.bubble(ours.span)),
                        fmt::format("{:.4f}", ours.bubble(ours.makespan))});
        results.push_back({{"table", setting.table},
                           {"model", setting.model},
                           {"schedule", schedule},
                           {"ranks", request.ranks},
                           {"microbatches", request.microbatches},
                           {"published_bubble", rate},
                           {"bubble_by_span", ours.bubble(ours.span)},
                           {"bubble_by_makespan", ours.bubble(ours.makespan)}});
      }
    }
    if (json_) return print_json_line({{"rows", results}});
    print_out(
        "Bubble rates of \"Zero Bubble Pipeline Parallelism\", and of our tables evaluated on its\n"
        "profiled times. Both are by span; a barrier between steps makes it the makespan.\n\n{}\n"
        "The paper's rates for interleaved are lower because its evaluator leaves out some waits\n"
        "between the last rank and the first.\n",
        text_table(rows, 3));
  }

 private:
  std::string only_table_;
  int max_ranks_ = 32;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> make_zero_bubble_command() {
  return std::make_unique<ZeroBubbleCommand>();
}

}  // namespace stagecraft
