#include "launch/commands/train/printer.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <set>

#include "launch/kernel_report.h"
#include "launch/shell_word.h"
#include "launch/standard_output.h"
#include "launch/text_table.h"
#include "runtime/output/file_kind.h"
#include "runtime/output/output_file.h"
#include "runtime/units.h"
#include "scheduler/pictures/timeline_pictures.h"
#include "scheduler/pictures/trace.h"

namespace stagecraft {
namespace {

std::string describe_model(const Model& model, const std::string& name) {
  const ModelConfig& config = model.config();
  std::string traits;
  if (config.family->grouped_heads)
    traits = fmt::format(" ({} of keys and values)", config.kv_heads());
  if (config.family != ModelConfig().family)
    traits += fmt::format(", {} blocks", config.family->title);
  return fmt::format("{}: {} layers, hidden {}, {} heads{}, vocabulary {}, {} head, {} parameters",
                     name, config.blocks, config.hidden, config.heads, traits, config.vocab,
                     config.tied ? "tied" : "untied", format_count(model.parameter_count()));
}

std::string describe_data(const Loader& loader) {
  const Corpus& corpus = loader.corpus();
  if (corpus.is_synthetic()) return corpus.name();
  return fmt::format("{}: {} tokens ({}), {} steps a pass", corpus.name(),
                     format_count(corpus.size()), corpus.formats(), loader.batches());
}

std::string describe_batch(const BatchShape& shape) {
  return fmt::format("{} tokens: {}{} microbatches x {} samples x {}", shape.tokens(),
                     shape.replicas > 1 ? fmt::format("{} replicas x ", shape.replicas) : "",
                     shape.microbatches, shape.microbatch.samples, shape.microbatch.seq);
}

// Such as "embedding + 2.5".
std::string describe_stage(const Split& split, int stage) {
  const double blocks = blocks_of(split)[stage];
  std::vector<std::string> parts;
  if (stage == 0) parts.emplace_back("embedding");
  if (blocks > 0) parts.push_back(fmt::format("{}", blocks));
  if (split[stage + 1] == split.back()) parts.emplace_back("head");
  return fmt::format("{}", fmt::join(parts, " + "));
}

std::string describe_ranks(const PreparedRun& run) {
  const Layout& layout = run.layout();
  std::vector<std::vector<std::string>> rows = {{"rank", "stages", "layers", "weights", "gradients",
                                                 "optimizer", "activations", "other", "total"}};
  const Mesh& mesh = layout.plan.mesh;
  for (const int rank : mesh.group(0, Axis::pipeline)) {
    std::set<int> stages;
    for (const Op& op : layout.table.rows[mesh.index(rank, Axis::pipeline)])
      stages.insert(op.stage);
    std::vector<std::string> layers;
    layers.reserve(stages.size());
    for (const int stage : stages) layers.push_back(describe_stage(layout.split, stage));
    const RankMemory memory = layout.memory_of(rank);
    const std::int64_t total = run.device_bytes()[rank];
    rows.push_back({std::to_string(rank), fmt::format("{}", fmt::join(stages, ", ")),
                    fmt::format("{}", fmt::join(layers, ", ")), format_bytes(memory.weights),
                    format_bytes(memory.gradients),
                    format_bytes(memory.optimizer + memory.overhang),
                    format_bytes(memory.activations),
                    format_bytes(total - memory.total() + memory.staging), format_bytes(total)});
  }
  return text_table(rows, 3);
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

void write_trace(const std::string& path, const PreparedRun& run, const RunSummary& summary) {
  const Plan& plan = run.layout().plan;
  if (!names_picture(path)) return write_output(path, trace_json(plan, summary.spans));
  write_output(path, timeline_svg(timeline_of(plan, summary.spans.back()),
                                  {.title = run.schedule_label() + ", measured",
                                   .time = "seconds",
                                   .memory = "bytes of activations"}));
}

}  // namespace

void TrainingPrinter::say(const std::string& text) const {
  if (options_.json) std::fputs(text.c_str(), stderr);
  if (!options_.json) write_standard_output(text);
}

void TrainingPrinter::print_heading(double ssd_endurance) const {
  const ModelChoice& choice = run_.description().model;
  const Layout& layout = run_.layout();
  const Compute& compute = run_.kernels().compute();
  std::vector<std::vector<std::string>> rows = {
      {"device", compute.description},
      {"model", describe_model(run_.model(), choice.name)},
      {"data", describe_data(run_.training_data())}};
  if (run_.validation_data())
    rows.push_back({"validation", describe_data(*run_.validation_data())});
  rows.push_back({"step", describe_batch(run_.batch_shape())});
  rows.push_back(
      {"schedule", fmt::format("{}, with --split {}{}", layout.schedule,
                               fmt::join(blocks_of(layout.split), ","),
                               layout.plan.mesh.data > 1 ? "; the first replica is shown" : "")});
  if (compute.on_gpu()) rows.push_back({"binding", compute.binding});
  std::ranges::move(describe_offload(run_, hosts_, ssd_endurance), std::back_inserter(rows));
  for (const auto& notices : {compute.notices, choice.notices, run_.notices()}) {
    for (const std::string& notice : notices) rows.push_back({"note", notice});
  }
  std::ranges::move(describe_kernels(run_.kernels()), std::back_inserter(rows));
  say(fmt::format("{}\n{}\n", text_table(rows, 2), describe_ranks(run_)));
}

void TrainingPrinter::on_notice(const char* label, const std::string& text) {
  std::fprintf(stderr, "%s: %s\n", label, text.c_str());
}

void TrainingPrinter::on_saving(const std::string& folder) {
  const SavePolicy& policy = options_.loop.saving;
  const std::string touch = "touch " + shell_word(std::filesystem::path(folder) / "STOP");
  say(fmt::format(
      "saving in '{}' every {} steps{}, and at the end\nto save and stop, {}\n", folder,
      policy.every_steps,
      policy.every_minutes > 0 ? fmt::format(" or {} minutes", policy.every_minutes) : "",
      hosts_.size() > 1
          ? fmt::format("run `{}` or send mpirun SIGUSR1; on Ctrl-C, mpirun leaves only a "
                        "second to save",
                        touch)
          : fmt::format("press Ctrl-C or run `{}`", touch)));
}

void TrainingPrinter::on_step(const StepRecord& record, const RunSummary& so_far) {
  const std::int64_t steps = run_.description().optimizer.steps;
  const bool is_due = so_far.steps_taken == 1 || record.step % options_.log_every == 0;
  if (!is_due && record.step < steps && !record.validation_loss && !record.skipped()) return;
  const auto tokens = static_cast<double>(run_.batch_shape().tokens());
  std::string line = fmt::format(
      "step {:>{}}/{}  loss {:.4f}  norm {:.3f}  lr {:.2e}  {:>7}  {:>5} tokens/s", record.step,
      std::to_string(steps).size(), steps, record.loss, record.gradient_norm, record.lr,
      format_seconds(record.seconds), format_count(tokens / record.seconds));
  if (record.step < steps) {
    line += fmt::format("  {} left", format_seconds(so_far.median_seconds *
                                                    static_cast<double>(steps - record.step)));
  }
  if (record.validation_loss) line += fmt::format("  val loss {:.4f}", *record.validation_loss);
  if (record.skipped()) line += "  SKIPPED: the gradient is not finite";
  say(line + '\n');
}

// A launcher that restarts stopped runs names a file, whose existence tells it not to.
void TrainingPrinter::on_stop(const Stop& stop) {
  const char* path = std::getenv("STAGECRAFT_NO_RESTART_FILE");
  if (path != nullptr && stop.by_user) std::ofstream(path, std::ios::app).close();
}

void TrainingPrinter::check() { check_standard_output(); }

void TrainingPrinter::on_finish(const RunSummary& summary) {
  say(describe_times(summary.times, hosts_));
  if (run_.layout().plan.sync == OptimizerSync::post_validate) {
    say(fmt::format("{} of {} steps made a speculative update, and {} of those were kept\n",
                    summary.speculations, summary.steps_taken, summary.speculations_held));
  }
  if (!options_.trace_path.empty()) write_trace(options_.trace_path, run_, summary);
  if (!summary.folder.empty())
    say(fmt::format("\nsaved step {} in '{}'\n", summary.last->step, summary.folder));
  if (summary.stop)
    say(fmt::format("stopped because {}; {}\n", summary.stop->reason,
                    how_to_resume(summary.folder)));
}

std::string TrainingPrinter::how_to_resume(const std::string& folder) const {
  return fmt::format("`stagecraft train --out {}` resumes", shell_word(folder));
}

}  // namespace stagecraft
