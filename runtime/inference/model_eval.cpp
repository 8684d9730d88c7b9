#include "runtime/inference/model_eval.h"

#include <fmt/core.h>

#include <chrono>
#include <stdexcept>

#include "comm/gather.h"
#include "runtime/data/mismatches.h"
#include "runtime/faults/settings.h"
#include "runtime/placement/cores.h"
#include "runtime/training/batch_size.h"

namespace stagecraft {

ModelEval::ModelEval(ProcessGroup& group, Watchdog& watchdog, const Compute& compute,
                     const SavedModel& saved, EvalRequest request)
    : group_(group), watchdog_(watchdog), notices_(saved.notices) {
  request.layout.ranks = group.size();
  request.text.threads = static_cast<int>(own_cores().size());
  watchdog.enter("loading data");
  group.agree([&] { open_inputs(compute, saved, request); });
  // A run that is still training may save a newer checkpoint while the ranks look for the newest.
  require_same_settings(
      group, {{"the model", saved.folder}, {"the data", loader_->corpus().fingerprint()}});
  watchdog.enter("loading weights");
  scorer_.emplace(group, compute, *model_, *weights_, request.layout);
}

// Also fills in the request's microbatch count.
void ModelEval::open_inputs(const Compute& compute, const SavedModel& saved, EvalRequest& request) {
  if (request.data.empty() || request.data[0] == "synthetic") {
    throw std::invalid_argument(
        "--data names no file, and a loss needs one; give a text or token file");
  }
  const std::int64_t seq = request.seq.value_or(saved.usual_seq);
  LayoutRequest& layout = request.layout;
  draft_table(Model(saved.config, {.seq = seq}), layout);  // checks the flags before the data
  const Corpus corpus =
      Corpus::open(request.data, saved.config.vocab, 0, request.text, request.token_type);
  if (corpus.has_bytes() && !saved.reads_bytes()) {
    throw std::invalid_argument(fmt::format(
        "--data has text, but '{}' has no tokenizer to read it with; give the model's with "
        "--tokenizer, or `--tokenizer bytes`",
        saved.folder));
  }
  const ModelTokens tokens{request.text.tokenizer, saved.reads_bytes(), saved.folder};
  for (const auto& more : {check_data_matches(corpus, {}, tokens), corpus.notices()})
    notices_.insert(notices_.end(), more.begin(), more.end());

  const BatchSize batch = choose_batch({.config = saved.config,
                                        .seq = seq,
                                        .device = compute.device->info().kind,
                                        .replicas = layout.replicas,
                                        .microbatch_size = request.microbatch_size,
                                        .microbatches = given_microbatches(layout),
                                        .data_tokens = corpus.size()});
  layout.microbatches = batch.microbatches;
  const BatchShape shape{
      {batch.microbatch_size, seq, compute.dtype}, batch.microbatches, layout.replicas};
  model_.emplace(saved.config, shape.microbatch);
  weights_ = open_saved_weights(saved.folder, *model_);
  const std::int64_t all = ceil_div(corpus.size(), shape.tokens());
  loader_ = Loader::for_validation(corpus, shape, request.most_batches.value_or(all));
}

EvalResult ModelEval::run(const std::function<void(std::int64_t)>& after_batch) {
  const Watchdog::Attachment watched(watchdog_, [&] { return scorer_->runner().activity(); });
  const auto start = std::chrono::steady_clock::now();
  const double loss = scorer_->mean_loss(*loader_, [&](std::int64_t done) {
    watchdog_.enter("loading data");
    after_batch(done);
  });
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
  const std::int64_t tokens = loader_->samples() * model_->shape().seq;
  const std::int64_t bytes =
      scorer_->runner().allocated_bytes() + scorer_->kernels().ops().workspace_bytes();
  return {loss, tokens, tokens / seconds.count(), gather(group_, bytes)};
}

}  // namespace stagecraft
