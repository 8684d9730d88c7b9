#include "runtime/inference/scorer.h"

#include <fmt/core.h>

#include <chrono>
#include <stdexcept>

#include "comm/gather.h"
#include "runtime/data/mismatches.h"
#include "runtime/faults/settings.h"
#include "runtime/placement/cores.h"

namespace stagecraft {

Scorer::Scorer(const RunDescription& description, const SavedModel& saved, Machine& machine,
               Watchdog& watchdog, std::optional<std::int64_t> most_batches)
    : machine_(machine), watchdog_(watchdog), notices_(saved.notices) {
  ProcessGroup& group = machine.group();
  watchdog.enter("loading data");
  std::optional<Corpus> opened;
  const RunShape shape = shape_run(
      description, machine, [&] { return opened.emplace(open_corpus(description, saved)).size(); });
  const Corpus& corpus = opened.value();
  std::unique_ptr<WeightSource> weights;
  group.agree([&] {
    weights = open_saved_weights(saved.folder, *shape.model);
    const std::int64_t all = ceil_div(corpus.size(), shape.batch.tokens());
    loader_ = Loader::for_validation(corpus, shape.batch, most_batches.value_or(all));
  });
  // A run that is still training may save a newer checkpoint while the ranks look for the newest.
  require_same_settings(group, {{"the model", saved.folder}, {"the data", corpus.fingerprint()}});
  watchdog.enter("loading weights");
  plan_ = plan_run(description, machine, shape);
  runner_.emplace(group, machine.kernels(), *plan_.model, plan_.layout, *weights);
}

Corpus Scorer::open_corpus(const RunDescription& description, const SavedModel& saved) {
  const DataDescription& data = description.data;
  if (data.paths.empty() || data.paths[0] == "synthetic") {
    throw std::invalid_argument(
        "--data names no file, and a loss needs one; give a text or token file");
  }
  const TextOptions text{.tokenizer = description.model.tokenizer,
                         .field = data.text_field,
                         .threads = static_cast<int>(own_cores().size())};
  Corpus corpus = Corpus::open(data.paths, saved.config.vocab, 0, text, data.token_type);
  if (corpus.has_bytes() && !saved.reads_bytes()) {
    throw std::invalid_argument(fmt::format(
        "--data has text, but '{}' has no tokenizer to read it with; give the model's with "
        "--tokenizer, or `--tokenizer bytes`",
        saved.folder));
  }
  const ModelTokens tokens{text.tokenizer, saved.reads_bytes(), saved.folder};
  for (const auto& more : {check_data_matches(corpus, {}, tokens), corpus.notices()})
    notices_.insert(notices_.end(), more.begin(), more.end());
  return corpus;
}

ModelLoss Scorer::run(const std::function<void(std::int64_t)>& after_batch) {
  const Watchdog::Attachment watched(watchdog_, [&] { return runner_->activity(); });
  ProcessGroup& group = machine_.group();
  const int pipeline = plan_.mesh.pipeline_of(group.rank());
  Batch batch(machine_.kernels().device(), plan_.batch);
  const auto start = std::chrono::steady_clock::now();
  double sum = 0;
  for (std::int64_t done = 0; done < loader_->batches(); ++done) {
    group.agree([&] { loader_->fill(done * plan_.batch.samples(), pipeline, batch); });
    runner_->start_evaluation(batch);
    sum += runner_->finish().loss_sum;
    watchdog_.enter("loading data");
    after_batch(done + 1);
  }
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
  const std::int64_t tokens = loader_->samples() * plan_.batch.microbatch.seq;
  return {sum / tokens, tokens, tokens / seconds.count(),
          gather(group, runner_->allocated_bytes() + machine_.kernels().ops().workspace_bytes())};
}

}  // namespace stagecraft
