#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <chrono>
#include <cmath>
#include <stdexcept>

#include "comm/gather.h"
#include "launch/command.h"
#include "launch/flags/data_flags.h"
#include "launch/flags/device_flags.h"
#include "launch/flags/saved_model_flags.h"
#include "launch/kernel_report.h"
#include "launch/standard_output.h"
#include "launch/text_table.h"
#include "runtime/data/mismatches.h"
#include "runtime/faults/settings.h"
#include "runtime/faults/watchdog.h"
#include "runtime/inference/scorer.h"
#include "runtime/placement/cores.h"
#include "runtime/units.h"

namespace stagecraft {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds kProgressInterval(10);

class EvalCommand final : public Command {
 public:
  bool collective() const override { return true; }

  void declare(Flags& flags) override {
    model_flags_.declare(flags);
    flags.section("Data");
    flags.add("--data", &paths_, "text, JSONL or token files, or patterns for them");
    flags.add("--text-field", &text_.field, "the field of a JSONL record that has its text");
    declare_token_type(flags, &token_type_);
    flags
        .add("--seq", &seq_,
             "tokens in a sample; by default a checkpoint's or an export's, or else up to 2048")
        .at_least(1);
    flags.add("--batches", &most_batches_, "score at most this many, spread evenly; by default all")
        .at_least(1)
        .at_most(1e6);

    flags.section("Pipeline");
    flags.add("--schedule", &run_.schedule.name, "a name or a table, whose forward passes are run");
    flags
        .add("--microbatches", &run_.batch.microbatches,
             "in a pipeline's batch; by default as in `train`")
        .at_least(1);
    flags
        .add("--microbatch-size", &run_.model.microbatch_size,
             "samples in a microbatch; by default as in `train`")
        .at_least(1);
    flags
        .add("--chunks", &run_.schedule.chunks,
             "stages on a rank, where the schedule leaves that open")
        .at_least(1);
    flags.add("--replicas", &run_.mesh.replicas, "pipelines that share the ranks").at_least(1);
    flags
        .add("--split", &run_.schedule.blocks,
             "layers on each stage; by default, by estimated cost")
        .at_least(0);
    device_.declare(flags);
    flags.add("--timeout", &timeout_, "seconds for which a rank may make no progress").at_least(1);
    flags.section("Output");
    flags.add("--json", &json_, "print one JSON object, and the progress to standard error");
  }

  void run(ProcessGroup& group) override {
    speaks_ = group.rank() == 0;
    Watchdog watchdog(group, timeout_);
    group.agree([&] { saved_ = model_flags_.resolve(); });
    const Compute compute = open_compute(group, device_.resolve());
    watchdog.enter("loading data");
    RealMachine machine(group, compute, Measure::no);
    open_inputs(machine);
    // A run that is still going may save between two ranks' looking.
    require_same_settings(
        group, {{"the model", saved_.folder}, {"the data", loader_->corpus().fingerprint()}});

    watchdog.enter("loading weights");
    Scorer scorer(run_, machine, shape_, *weights_);
    say(description(scorer));
    const Watchdog::Attachment watched(watchdog, [&] { return scorer.runner().activity(); });
    const Clock::time_point start = Clock::now();
    Clock::time_point last_report = start;
    const double loss = scorer.mean_loss(*loader_, [&](std::int64_t done) {
      watchdog.enter("loading data");
      if (done == 1) say(text_table(describe_kernels(scorer.kernels()), 2));
      if (Clock::now() - last_report < kProgressInterval) return;
      last_report = Clock::now();
      say(fmt::format("batch {}/{}\n", done, loader_->batches()));
    });
    const double seconds = std::chrono::duration<double>(Clock::now() - start).count();
    conclude(loss, seconds,
             gather(group,
                    scorer.runner().allocated_bytes() + scorer.kernels().ops().workspace_bytes()));
  }

 private:
  void open_inputs(Machine& machine) {
    run_.model.config = saved_.config;
    run_.model.seq = seq_.value_or(saved_.usual_seq);
    std::optional<Corpus> corpus;
    shape_ = shape_run(run_, machine, [&] { return corpus.emplace(open_corpus()).size(); });
    machine.group().agree([&] {
      weights_ = open_saved_weights(saved_.folder, *shape_.model);
      const std::int64_t all = ceil_div(corpus.value().size(), shape_.batch.tokens());
      loader_ = std::make_unique<Loader>(
          Loader::for_validation(corpus.value(), shape_.batch, most_batches_.value_or(all)));
    });
  }

  Corpus open_corpus() {
    if (paths_.empty() || paths_[0] == "synthetic") {
      throw std::invalid_argument(
          "--data names no file, and a loss needs one; give a text or token file");
    }
    text_.tokenizer = saved_.tokenizer;
    text_.threads = static_cast<int>(own_cores().size());
    Corpus corpus = Corpus::open(paths_, saved_.config.vocab, 0, text_, token_type_);
    if (corpus.has_bytes() && !saved_.reads_bytes()) {
      throw std::invalid_argument(fmt::format(
          "--data has text, but '{}' has no tokenizer to read it with; give the model's with "
          "--tokenizer, or `--tokenizer bytes`",
          saved_.folder));
    }
    data_notices_ =
        check_data_matches(corpus, {}, {saved_.tokenizer, saved_.reads_bytes(), saved_.folder});
    return corpus;
  }

  std::string description(const Scorer& scorer) const {
    const Corpus& corpus = loader_->corpus();
    const Compute& compute = scorer.kernels().compute();
    std::vector<std::vector<std::string>> rows = {
        {"model", fmt::format("{}: {} parameters", saved_.folder,
                              format_count(shape_.model->parameter_count()))},
        {"data", fmt::format("{}: {} tokens ({})", corpus.name(), format_count(corpus.size()),
                             corpus.formats())},
        {"device", compute.description},
        {"stages", fmt::format("{} layers", fmt::join(blocks_of(scorer.layout().split), ", "))}};
    for (const std::string& notice : compute.notices) rows.push_back({"note", notice});
    for (const std::string& notice : saved_.notices) rows.push_back({"note", notice});
    for (const std::string& notice : data_notices_) rows.push_back({"note", notice});
    for (const std::string& notice : corpus.notices()) rows.push_back({"note", notice});
    return text_table(rows, 2) + '\n';
  }

  void conclude(double loss, double seconds, const std::vector<std::int64_t>& bytes) const {
    const std::int64_t seq = shape_.model->shape().seq;
    const std::int64_t tokens = loader_->samples() * seq;
    say(fmt::format(
        "loss {:.6f}, perplexity {:.6g}, over {} samples of {} tokens, at {:.0f} tokens/s\n", loss,
        std::exp(loss), loader_->samples(), seq, tokens / seconds));
    if (!speaks_ || !json_) return;
    const nlohmann::ordered_json result = {
        {"model", saved_.folder}, {"loss", loss}, {"perplexity", std::exp(loss)},
        {"tokens", tokens},       {"seq", seq},   {"tokens_per_second", tokens / seconds},
        {"peak_bytes", bytes}};
    print_out("{}\n", result.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
  }

  void say(const std::string& text) const {
    if (speaks_ && json_) std::fputs(text.c_str(), stderr);
    if (speaks_ && !json_) write_standard_output(text);
  }

  SavedModelFlags model_flags_;
  DeviceFlags device_;
  std::vector<std::string> paths_;
  TextOptions text_;
  std::string token_type_;
  std::optional<std::int64_t> seq_;
  std::optional<std::int64_t> most_batches_;
  RunDescription run_{.schedule = {"1f1b"}, .purpose = Purpose::evaluate};
  double timeout_ = 600;
  bool json_ = false;

  bool speaks_ = false;
  SavedChoice saved_;
  std::vector<std::string> data_notices_;
  RunShape shape_;
  std::unique_ptr<WeightSource> weights_;
  std::unique_ptr<Loader> loader_;
};

}  // namespace

std::unique_ptr<Command> make_eval_command() { return std::make_unique<EvalCommand>(); }

}  // namespace stagecraft
