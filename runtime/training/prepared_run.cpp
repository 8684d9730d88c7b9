#include "runtime/training/prepared_run.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <iterator>
#include <utility>

#include "comm/gather.h"
#include "model/random.h"
#include "model/tokenizer/tokenizer.h"
#include "runtime/checkpoint/model_settings.h"
#include "runtime/checkpoint/saved_model.h"
#include "runtime/data/mismatches.h"
#include "runtime/placement/cores.h"
#include "runtime/planning/estimates.h"

namespace stagecraft {
namespace {

struct Corpora {
  Corpus training;
  std::optional<Corpus> validation;
};

Corpora open_corpora(const RunDescription& description, std::vector<std::string>& notices) {
  const ModelChoice& model = description.model;
  const DataDescription& data = description.data;
  const auto open = [&](const std::vector<std::string>& paths, const char* purpose) {
    const TextOptions text{.tokenizer = model.tokenizer,
                           .field = data.text_field,
                           .threads = static_cast<int>(own_cores().size())};
    return Corpus::open(paths, model.config.vocab, random_key(description.seed, purpose), text,
                        data.token_type);
  };
  Corpus training = open(data.paths, "training tokens");
  std::optional<Corpus> validation;
  if (!data.validation_paths.empty()) {
    validation = open(data.validation_paths, "validation tokens");
    std::ranges::copy(validation->notices(), std::back_inserter(notices));
  }
  const bool are_bytes = data.bytes_are_tokens ||
                         (!model.folder.empty() && find_saved_model(model.folder).byte_tokens);
  std::ranges::move(
      check_data_matches(training, validation, {model.tokenizer, are_bytes, model.folder}),
      std::back_inserter(notices));
  if (!validation && data.validation_fraction > 0) {
    const std::int64_t held_out =
        std::llround(data.validation_fraction * static_cast<double>(training.size()));
    validation = training.part(training.size() - held_out, held_out, "the end");
    training = training.part(0, training.size() - held_out, "the start");
  }
  if (training.has_bytes() && model.config.vocab > 256 && model.folder.empty() && !are_bytes) {
    notices.push_back(fmt::format(
        "text is read as bytes, which use 256 of the {} ids; give --tokenizer, or --vocab 256",
        model.config.vocab));
  }
  return {std::move(training), std::move(validation)};
}

// Checkpoints store these names and spellings.
Settings settings_of(const RunDescription& description, const Corpus& data) {
  Settings settings = settings_of(description.model.config);
  settings.insert({{"seq", std::to_string(description.model.seq)},
                   {"data", data.fingerprint()},
                   {"shuffle", description.data.shuffle ? "on" : "off"},
                   {"seed", std::to_string(static_cast<std::uint64_t>(description.seed))}});
  return settings;
}

// Says that the pipeline is idle for more than kMostIdle of a step, if it is, and what helps.
std::optional<std::string> idle_notice(const RunDescription& description, const Layout& layout) {
  const PipelineIdle idle = pipeline_idle(layout, !description.schedule.blocks.empty());
  if (idle.share <= kMostIdle) return std::nullopt;
  const int microbatches = layout.table.microbatches;
  return fmt::format(
      "with {} microbatch{}, a pipeline of {} ranks is idle for {:.1f}% of a step; about {} would "
      "keep it busy, so raise {}, or shorten the pipeline with --replicas",
      microbatches, microbatches == 1 ? "" : "es", layout.table.ranks(), 100 * idle.share,
      idle.microbatches, description.batch.global_batch ? "--global-batch" : "--microbatches");
}

}  // namespace

PreparedRun::PreparedRun(ProcessGroup& group, const Compute& compute, RunDescription description,
                         CostSource costs)
    : description_(std::move(description)), machine_(group, compute, std::move(costs)) {
  const ModelChoice& model = description_.model;
  // All that the user can get wrong comes first, before anything is timed.
  std::optional<Corpora> corpora;
  RunShape shape = shape_run(description_, machine_, [&] {
    return corpora.emplace(open_corpora(description_, notices_)).training.size();
  });
  group.agree([&] {
    const auto& [training, validation] = corpora.value();
    const DataDescription& data = description_.data;
    const auto seed = static_cast<std::uint64_t>(description_.seed);
    training_data_ = Loader::for_training(training, shape.batch,
                                          data.shuffle ? std::optional(seed) : std::nullopt);
    if (validation)
      validation_data_ = Loader::for_validation(*validation, shape.batch, data.validation_batches);
    weights_ = model.folder.empty() ? random_weights(seed)
                                    : open_saved_weights(model.folder, *shape.model);
    assets_ = read_assets(model.folder, model.tokenizer);
    assets_.erase(kTokenizerRecordName);  // the folder's record describes an earlier run's data
    if (const std::string record = tokenizer_record(training); !record.empty())
      assets_[kTokenizerRecordName] = record;
    settings_ = settings_of(description_, training);
  });
  require_same_settings(group, settings_);

  plan_ = plan_run(description_, machine_, std::move(shape));
  device_bytes_ = gather(group, plan_.layout.memory_of(group.rank()).total() + plan_.beside_layout);
  std::ranges::copy(plan_.notices, std::back_inserter(notices_));
  if (const auto notice = idle_notice(description_, plan_.layout)) notices_.push_back(*notice);
  const Corpus& corpus = training_data_->corpus();
  std::ranges::copy(corpus.notices(), std::back_inserter(notices_));
  if (corpus.has_bytes() && !model.folder.empty() && !model.resumed &&
      tokenizer_files(model.folder).empty()) {
    notices_.emplace_back("the model's folder has no tokenizer, so text is read as bytes");
  }
}

}  // namespace stagecraft
