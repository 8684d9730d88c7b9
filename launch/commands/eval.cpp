#include <fmt/ranges.h>

#include <chrono>
#include <cmath>
#include <nlohmann/json.hpp>

#include "launch/command.h"
#include "launch/flags/data_flags.h"
#include "launch/flags/device_flags.h"
#include "launch/flags/saved_model_flags.h"
#include "launch/kernel_report.h"
#include "launch/standard_output.h"
#include "launch/text_table.h"
#include "runtime/inference/scorer.h"
#include "runtime/units.h"
#include "scheduler/schedules.h"

namespace stagecraft {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds kProgressInterval(10);

std::string heading(const std::string& folder, const Compute& compute, const Scorer& scorer) {
  const Corpus& corpus = scorer.loader().corpus();
  std::vector<std::vector<std::string>> rows = {
      {"model", fmt::format("{}: {} parameters", folder,
                            format_count(scorer.plan().model->parameter_count()))},
      {"data", fmt::format("{}: {} tokens ({})", corpus.name(), format_count(corpus.size()),
                           corpus.formats())},
      {"device", compute.description},
      {"stages", fmt::format("{} layers", fmt::join(blocks_of(scorer.plan().layout.split), ", "))}};
  for (const std::string& notice : compute.notices) rows.push_back({"note", notice});
  for (const std::string& notice : scorer.notices()) rows.push_back({"note", notice});
  return text_table(rows, 2) + '\n';
}

class EvalCommand final : public Command {
 public:
  bool collective() const override { return true; }

  void declare(Flags& flags) override {
    model_.declare(flags);
    flags.section("Data");
    flags.add("--data", &run_.data.paths, "text, JSONL or token files, or patterns for them");
    flags.add("--text-field", &run_.data.text_field,
              "the field of a JSONL record that has its text");
    declare_token_type(flags, &run_.data.token_type);
    flags.add_count("--seq", &seq_, "tokens in a sample; by default as in training, or up to 2048");
    flags.add_count("--batches", &most_batches_, "score at most this many, spread over the data")
        .at_most(1e6);

    flags.section("Pipeline (the default batch is that of `train`)");
    flags.add("--schedule", &run_.schedule.name, "a name or a table; only its forward passes run");
    flags.add_count("--microbatches", &run_.batch.microbatches, "microbatches in a batch");
    flags.add_count("--microbatch-size", &run_.model.microbatch_size, "samples in each");
    flags.add_count("--chunks", &run_.schedule.chunks,
                    "stages on each rank, if the schedule allows a choice");
    flags.add_count("--replicas", &run_.mesh.replicas, "data-parallel copies of the pipeline");
    flags.add("--split", &run_.schedule.blocks, "blocks on each stage; by default balanced by cost")
        .at_least(0);
    device_.declare(flags);
    flags.add("--timeout", &timeout_, "fail if a rank stalls for this many seconds").at_least(1);
    flags.section("Output");
    flags.add("--json", &json_, "print one JSON object, and the progress to standard error");
  }

  void run(ProcessGroup& group) override {
    const auto say = [&](const std::string& text) {
      if (group.rank() == 0 && json_) fmt::print(stderr, "{}", text);
      if (group.rank() == 0 && !json_) write_standard_output(text);
    };
    Watchdog watchdog(group, timeout_);
    SavedChoice saved;
    group.agree([&] {
      saved = model_.resolve();
      // This refuses all but a generator's name. `auto` would choose by the time of a training
      // step.
      if (!names_table_file(run_.schedule.name)) schedule_summary(run_.schedule.name);
    });
    const Compute compute = open_compute(group, device_.resolve());
    run_.model.config = saved.config;
    run_.model.tokenizer = saved.tokenizer;
    const std::int64_t seq = run_.model.seq = seq_.value_or(saved.usual_seq);
    Machine machine(group, compute, Measure::no);
    Scorer scorer(run_, saved, machine, watchdog, most_batches_);
    say(heading(saved.folder, compute, scorer));
    Clock::time_point last_report = Clock::now();
    const auto [loss, tokens, rate, bytes] = scorer.run([&](std::int64_t done) {
      if (done == 1) say(text_table(describe_kernels(machine.kernels()), 2));
      if (Clock::now() - last_report < kProgressInterval) return;
      last_report = Clock::now();
      say(fmt::format("batch {}/{}\n", done, scorer.loader().batches()));
    });
    say(fmt::format(
        "loss {:.6f}, perplexity {:.6g}, over {} samples of {} tokens, at {:.0f} tokens/s\n", loss,
        std::exp(loss), tokens / seq, seq, rate));
    const nlohmann::ordered_json json = {
        {"model", saved.folder}, {"loss", loss}, {"perplexity", std::exp(loss)},
        {"tokens", tokens},      {"seq", seq},   {"tokens_per_second", rate},
        {"peak_bytes", bytes}};
    if (group.rank() == 0 && json_) print_json_line(json);
  }

 private:
  SavedModelFlags model_;
  DeviceFlags device_;
  RunDescription run_{.data = {.paths = {}}, .schedule = {"1f1b"}, .purpose = Purpose::evaluate};
  std::optional<std::int64_t> seq_;
  std::optional<std::int64_t> most_batches_;
  double timeout_ = 600;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> make_eval_command() { return std::make_unique<EvalCommand>(); }

}  // namespace stagecraft
