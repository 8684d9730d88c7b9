#include "launch/commands/train/report.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <iterator>
#include <set>

#include "launch/kernel_report.h"
#include "launch/text_table.h"
#include "runtime/units.h"

namespace stagecraft {
namespace {

std::string describe_model(const Model& model, const std::string& name) {
  const ModelConfig& config = model.config();
  const std::string grouping = config.family->grouped_heads
                                   ? fmt::format(" ({} of keys and values)", config.kv_heads())
                                   : "";
  const std::string blocks =
      config.family == ModelConfig().family ? "" : fmt::format(", {} blocks", config.family->title);
  return fmt::format(
      "{}: {} layers, hidden {}, {} heads{}{}, vocabulary {}, {} head, {} parameters", name,
      config.blocks, config.hidden, config.heads, grouping, blocks, config.vocab,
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

std::string describe_ranks(const PreparedRun& job) {
  const Layout& layout = job.layout();
  std::vector<std::vector<std::string>> rows = {{"rank", "stages", "layers", "weights", "gradients",
                                                 "optimizer", "activations", "other", "total"}};
  for (int rank = 0; rank < layout.table.ranks(); ++rank) {
    std::set<int> stages;
    for (const Op& op : layout.table.rows[rank]) stages.insert(op.stage);
    std::vector<std::string> layers;
    layers.reserve(stages.size());
    for (const int stage : stages) layers.push_back(describe_stage(layout.split, stage));
    const RankMemory memory = layout.memory_of(rank);
    const std::int64_t total = job.device_bytes()[rank];
    rows.push_back({std::to_string(rank), fmt::format("{}", fmt::join(stages, ", ")),
                    fmt::format("{}", fmt::join(layers, ", ")), format_bytes(memory.weights),
                    format_bytes(memory.gradients),
                    format_bytes(memory.optimizer + memory.overhang),
                    format_bytes(memory.activations),
                    format_bytes(total - memory.total() + memory.staging), format_bytes(total)});
  }
  return text_table(rows, 3);
}

}  // namespace

std::string describe_job(const PreparedRun& job, const ModelChoice& choice,
                         const std::vector<std::vector<std::string>>& further) {
  const Layout& layout = job.layout();
  const Compute& compute = job.kernels().compute();
  std::vector<std::vector<std::string>> rows = {{"device", compute.description},
                                                {"model", describe_model(job.model(), choice.name)},
                                                {"data", describe_data(job.training_data())}};
  if (job.validation_data()) rows.push_back({"validation", describe_data(*job.validation_data())});
  rows.push_back({"step", describe_batch(job.batch_shape())});
  rows.push_back(
      {"schedule", fmt::format("{}, with --split {}{}", job.layout().schedule,
                               fmt::join(blocks_of(layout.split), ","),
                               layout.plan.mesh.data > 1 ? "; the first replica is shown" : "")});
  if (compute.on_gpu()) rows.push_back({"binding", compute.binding});
  rows.insert(rows.end(), further.begin(), further.end());
  for (const std::string& notice : compute.notices) rows.push_back({"note", notice});
  for (const std::string& notice : choice.notices) rows.push_back({"note", notice});
  for (const std::string& notice : job.notices()) rows.push_back({"note", notice});
  const Corpus& corpus = job.training_data().corpus();
  for (const std::string& notice : corpus.notices()) rows.push_back({"note", notice});
  if (!choice.folder.empty() && !choice.resumed && tokenizer_files(choice.folder).empty() &&
      corpus.has_bytes()) {
    rows.push_back({"note", "the model's folder has no tokenizer, so text is read as bytes"});
  }
  std::ranges::move(describe_kernels(job.kernels()), std::back_inserter(rows));
  return fmt::format("{}\n{}\n", text_table(rows, 2), describe_ranks(job));
}

std::string describe_step(const StepRecord& record, std::int64_t steps, std::int64_t tokens,
                          double typical_seconds) {
  std::string line = fmt::format(
      "step {:>{}}/{}  loss {:.4f}  norm {:.3f}  lr {:.2e}  {:>7}  {:>5} tokens/s", record.step,
      std::to_string(steps).size(), steps, record.loss, record.gradient_norm, record.lr,
      format_seconds(record.seconds), format_count(static_cast<double>(tokens) / record.seconds));
  if (record.step < steps) {
    line += fmt::format("  {} left",
                        format_seconds(typical_seconds * static_cast<double>(steps - record.step)));
  }
  if (record.validation_loss) line += fmt::format("  val loss {:.4f}", *record.validation_loss);
  if (record.skipped()) line += "  SKIPPED: the gradient is not finite";
  return line + '\n';
}

}  // namespace stagecraft
