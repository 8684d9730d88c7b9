#include "runtime/training/prepared_run.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "comm/gather.h"
#include "model/random.h"
#include "runtime/checkpoint/model_settings.h"
#include "runtime/checkpoint/saved_model.h"
#include "runtime/data/mismatches.h"
#include "runtime/execution/step_runner.h"
#include "runtime/placement/cores.h"
#include "runtime/planning/default_schedule.h"
#include "runtime/planning/estimates.h"
#include "runtime/profile/profile.h"
#include "runtime/training/batch_notices.h"
#include "runtime/units.h"

namespace stagecraft {
namespace {

// Checkpoints store these names and spellings.
Settings settings_of(const RunDescription& request, const Corpus& data) {
  Settings settings = settings_of(request.config);
  settings.insert({{"seq", std::to_string(request.seq)},
                   {"data", data.fingerprint()},
                   {"shuffle", request.data.shuffle ? "on" : "off"},
                   {"seed", std::to_string(request.seed)}});
  return settings;
}

bool is_auto(const RunDescription& request) {
  return request.layout.schedule == kAutoSchedule && !request.layout.table;
}

bool names_no_schedule(const RunDescription& request) {
  return request.layout.schedule.empty() && !request.layout.table;
}

BatchRequest batch_request(const RunDescription& request, DeviceKind device) {
  return {.config = request.config,
          .seq = request.seq,
          .base = request.base_microbatch,
          .device = device,
          .replicas = request.layout.replicas,
          .microbatch_size = request.microbatch_size,
          .microbatches = given_microbatches(request.layout),
          .global_batch = request.global_batch,
          .resumed_batch = request.resumed_batch};
}

// Throws std::invalid_argument for all that planning would refuse in the request.
Table draft_of(const Model& model, const RunDescription& request, int microbatches) {
  LayoutRequest layout = request.layout;
  layout.microbatches = microbatches;
  if (is_auto(request)) layout = a_candidate(model, layout);
  if (names_no_schedule(request)) layout = first_default_candidate(model, layout);
  return draft_table(model, layout);
}

// Nine tenths of what is free, divided among the ranks that draw on it.
std::int64_t usable_bytes(ProcessGroup& group, const Compute& compute) {
  const std::int64_t sharers =
      std::ranges::count(group.all_gather(compute.memory_pool), compute.memory_pool);
  return std::ranges::min(gather(group, compute.device->free_bytes() / 10 * 9 / sharers));
}

}  // namespace

PreparedRun::PreparedRun(ProcessGroup& group, const Compute& compute, RunDescription request) {
  request.layout.ranks = group.size();
  bool has_cells = false;
  // All that the user can get wrong comes first, before anything slow.
  group.agree([&] {
    pipeline_ranks(request.layout);  // the replicas must divide the ranks, and then the batch
    const BatchRequest batch = batch_request(request, compute.device->info().kind);
    set_batch(batch, compute.dtype);  // to check the flags, until the data's size is known
    has_cells = has_offloads(draft_of(*model_, request, batch_shape_.microbatches));
    open_data(request, batch);
    request.layout.microbatches = batch_shape_.microbatches;
    weights_ = request.folder.empty() ? random_weights(request.seed)
                                      : open_saved_weights(request.folder, *model_);
    assets_ = read_assets(request.folder, request.data.tokenizer);
    assets_.erase(kTokenizerRecordName);  // it describes the latest run's data
    if (const std::string record = tokenizer_record(training_data_->corpus()); !record.empty())
      assets_[kTokenizerRecordName] = record;
    settings_ = settings_of(request, training_data_->corpus());
    if (!request.profile_path.empty())
      request.timings = profiled_timings(request.profile_path, compute, batch);
  });
  require_same_settings(group, settings_);
  request.layout.evaluates = validation_data_.has_value();
  request.layout.offload = open_offload(group, compute, request.memory, has_cells);

  kernels_ = std::make_unique<KernelContext>(group, compute, *model_);
  timings_ = request.timings.value_or(
      warm_up_layers(group, *kernels_, *model_, request.timings ? Measure::no : request.measure));
  timings_are_measured_ =
      request.timings || (request.measure == Measure::yes && !compute.device->info().emulated);
  // The planner deserves closer costs than the split does.
  if (is_auto(request) && timings_are_measured_ && !request.timings) {
    timings_ = measure_timings(group, *kernels_, *model_, request.planning.seconds / 2);
  }
  plan(group, request);
  if (const auto notice = idle_notice(layout_, /*split_was_given=*/!request.layout.blocks.empty()))
    notices_.push_back(*notice);
  device_bytes_ = gather(
      group, planned_bytes(*model_, layout_, group.rank()) + kernels_->ops().workspace_bytes());
}

void PreparedRun::set_batch(const BatchRequest& request, DType dtype) {
  const BatchSize size = choose_batch(request);
  model_ = std::make_unique<Model>(
      request.config,
      MicrobatchShape{.samples = size.microbatch_size, .seq = request.seq, .dtype = dtype});
  batch_shape_ = {model_->shape(), size.microbatches, request.replicas};
}

// `profile` knows neither the data nor the global batch, and these may give the run another default
// microbatch size than the profile's. The layers' times are then scaled to it.
Timings PreparedRun::profiled_timings(const std::string& path, const Compute& compute,
                                      BatchRequest batch) {
  Profile profile = read_profile(path);
  batch.microbatches.reset();
  batch.global_batch.reset();
  batch.resumed_batch.reset();
  const std::int64_t own = model_->shape().samples;
  const std::int64_t profiled = profile.key.shape.samples;
  if (profiled != own && profiled == choose_batch(batch).microbatch_size) {
    profile.key.shape.samples = own;
    for (std::array<double, 3>& passes : profile.timings.layers) {
      for (double& seconds : passes)
        seconds *= static_cast<double>(own) / static_cast<double>(profiled);
    }
    notices_.push_back(
        fmt::format("the profile's times are scaled from microbatches of {0} samples to {1}; "
                    "`stagecraft profile --microbatch-size {1}` measures them",
                    profiled, own));
  }
  require_key(profile, profile_key_of(*model_, compute), path);
  return profile.timings;
}

OffloadRequest PreparedRun::open_offload(ProcessGroup& group, const Compute& compute,
                                         const MemoryRequest& request, bool has_cells) {
  const std::vector<Tier> unasked =
      request.limit || has_cells || request.policy ? std::vector{Tier::host} : std::vector<Tier>();
  constexpr int kResidualsInALayer = 8;
  tiers_ = open_tiers(group, compute, request.tiers.value_or(unasked), request.options,
                      kResidualsInALayer * model_->residual().bytes());
  const OffloadPolicy policy = request.policy.value_or(request.limit ? OffloadPolicy::lifetime
                                                       : has_cells   ? OffloadPolicy::table
                                                                     : OffloadPolicy::adaptive);
  return {.channels = tiers_.channels, .policy = policy};
}

std::int64_t PreparedRun::bytes_beside_plan(ProcessGroup& group) const {
  std::int64_t blocks = 0;
  for (const Bucket& each : model_->buckets()) blocks += ceil_div(each.size(), kNormTile);
  return std::ranges::max(gather(group, kernels_->ops().workspace_bytes())) +
         StepBuffers::bytes_for(batch_shape_, blocks);
}

// Measured costs differ from run to run, and the split and the buffers with them. So where a limit
// is not met, a second try takes estimated ones, and its need is one that the next run is sure to
// meet.
void PreparedRun::plan(ProcessGroup& group, RunDescription request) {
  const std::optional<std::int64_t> limit = request.memory.limit;
  const std::int64_t beside_plan = bytes_beside_plan(group);
  if (limit || is_auto(request)) {
    request.layout.offload.limit =
        (limit ? *limit : usable_bytes(group, kernels_->compute())) - beside_plan;
  }
  std::int64_t needed = 0;
  for (const Timings& timings :
       {timings_, typical_timings(*model_, kernels_->device().info().kind)}) {
    if (is_auto(request)) {
      layout_request_ = choose_layout(group, *model_, request.layout, timings, request.planning);
    } else if (names_no_schedule(request)) {
      layout_request_ = choose_default_layout(group, *model_, request.layout, timings);
    } else {
      layout_request_ = request.layout;
    }
    group.agree([&] { layout_ = make_layout(*model_, layout_request_, timings); });
    layout_.workload = workload_of(*model_, timings_, layout_.recompute);
    needed = largest_total(layout_) + beside_plan;
    if (needed <= limit.value_or(needed)) return;
    request.planning.seconds = 0;
  }
  throw AgreedFailure(fmt::format("--memory-limit is {} ({}), but this run cannot be planned in so "
                                  "little; give --memory-limit "
                                  "{} ({}), or use {}{}a smaller --microbatch-size or more ranks",
                                  *limit, format_bytes(*limit), needed, format_bytes_up(needed),
                                  tiers_.channels.empty() ? "--offload, " : "",
                                  layout_.recompute == Recompute::none ? "--recompute, " : ""),
                      /*bad_input=*/true);
}

Layout PreparedRun::layout_for(const Table& table) const {
  return {
      .table = table,
      .split = layout_.split,
      .recompute = layout_.recompute,
      .workload = layout_.workload,
      .plan = lower(table, layout_.split, layout_.workload, layout_.plan.mesh, Purpose::train,
                    {layout_.plan.sync, layout_request_.offload, /*sharing_arena=*/&layout_.plan})};
}

void PreparedRun::open_data(const RunDescription& request, BatchRequest batch) {
  const DataRequest& data = request.data;
  const std::int64_t vocab = request.config.vocab;
  const TextOptions text{.tokenizer = data.tokenizer,
                         .field = data.text_field,
                         .threads = static_cast<int>(own_cores().size())};
  Corpus training = Corpus::open(data.paths, vocab, random_key(request.seed, "training tokens"),
                                 text, data.token_type);
  std::optional<Corpus> validation;
  if (!data.validation_paths.empty()) {
    validation = Corpus::open(data.validation_paths, vocab,
                              random_key(request.seed, "validation tokens"), text, data.token_type);
    std::ranges::copy(validation->notices(), std::back_inserter(notices_));
  }
  const bool are_bytes = data.bytes_are_tokens ||
                         (!request.folder.empty() && find_saved_model(request.folder).byte_tokens);
  std::ranges::move(
      check_data_matches(training, validation, {data.tokenizer, are_bytes, request.folder}),
      std::back_inserter(notices_));
  if (!validation && data.validation_fraction > 0) {
    const std::int64_t held_out =
        std::llround(data.validation_fraction * static_cast<double>(training.size()));
    validation = training.part(training.size() - held_out, held_out, "the end");
    training = training.part(0, training.size() - held_out, "the start");
  }
  if (training.has_bytes() && vocab > 256 && request.folder.empty() && !data.bytes_are_tokens) {
    notices_.push_back(fmt::format(
        "text is read as bytes, which use 256 of the {} ids; give --tokenizer, or --vocab 256",
        vocab));
  }
  batch.data_tokens = training.size();
  set_batch(batch, model_->shape().dtype);
  if (const auto notice = batch_notice(batch)) notices_.push_back(*notice);
  training_data_ = Loader::for_training(training, batch_shape_,
                                        data.shuffle ? std::optional(request.seed) : std::nullopt);
  if (validation) {
    validation_data_ = Loader::for_validation(*validation, batch_shape_, data.validation_batches);
  }
}

}  // namespace stagecraft
