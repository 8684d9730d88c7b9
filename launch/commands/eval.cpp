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
#include "runtime/inference/model_eval.h"
#include "runtime/units.h"

namespace stagecraft {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds kProgressInterval(10);

std::string heading(const std::string& folder, const ModelEval& eval) {
  const Corpus& corpus = eval.loader().corpus();
  const Compute& compute = eval.scorer().kernels().compute();
  std::vector<std::vector<std::string>> rows = {
      {"model",
       fmt::format("{}: {} parameters", folder, format_count(eval.model().parameter_count()))},
      {"data", fmt::format("{}: {} tokens ({})", corpus.name(), format_count(corpus.size()),
                           corpus.formats())},
      {"device", compute.description},
      {"stages",
       fmt::format("{} layers", fmt::join(blocks_of(eval.scorer().layout().split), ", "))}};
  for (const std::string& notice : compute.notices) rows.push_back({"note", notice});
  for (const std::string& notice : eval.notices()) rows.push_back({"note", notice});
  return text_table(rows, 2) + '\n';
}

class EvalCommand final : public Command {
 public:
  bool collective() const override { return true; }

  void declare(Flags& flags) override {
    model_.declare(flags);
    flags.section("Data");
    flags.add("--data", &request_.data, "text, JSONL or token files, or patterns for them");
    flags.add("--text-field", &request_.text.field,
              "the field of a JSONL record that has its text");
    declare_token_type(flags, &request_.token_type);
    flags
        .add("--seq", &request_.seq, "tokens in a sample; by default as in training, or up to 2048")
        .at_least(1);
    flags.add("--batches", &request_.most_batches, "score at most this many, spread over the data")
        .at_least(1)
        .at_most(1e6);

    LayoutRequest& layout = request_.layout;
    flags.section("Pipeline (the default batch is that of `train`)");
    flags.add("--schedule", &layout.schedule, "a name or a table; only its forward passes run");
    flags.add("--microbatches", &layout.microbatches, "microbatches in a batch").at_least(1);
    flags.add("--microbatch-size", &request_.microbatch_size, "samples in each").at_least(1);
    flags.add("--chunks", &layout.chunks, "stages on each rank, if the schedule allows a choice")
        .at_least(1);
    flags.add("--replicas", &layout.replicas, "data-parallel copies of the pipeline").at_least(1);
    flags.add("--split", &layout.blocks, "blocks on each stage; by default balanced by cost")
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
    group.agree([&] { saved = model_.resolve(); });
    const Compute compute = open_compute(group, device_.resolve());
    request_.text.tokenizer = saved.tokenizer;
    ModelEval eval(group, watchdog, compute, saved, request_);
    say(heading(saved.folder, eval));
    Clock::time_point last_report = Clock::now();
    const auto [loss, tokens, rate, bytes] = eval.run([&](std::int64_t done) {
      if (done == 1) say(text_table(describe_kernels(eval.scorer().kernels()), 2));
      if (Clock::now() - last_report < kProgressInterval) return;
      last_report = Clock::now();
      say(fmt::format("batch {}/{}\n", done, eval.loader().batches()));
    });
    const std::int64_t seq = eval.model().shape().seq;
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
  EvalRequest request_;
  double timeout_ = 600;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> make_eval_command() { return std::make_unique<EvalCommand>(); }

}  // namespace stagecraft
