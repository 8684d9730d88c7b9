#include "launch/commands/train/json.h"

#include <nlohmann/json.hpp>

#include <algorithm>

namespace stagecraft {
namespace {

using Json = nlohmann::ordered_json;  // writes a number that is not finite as null

void add_memory(Json& json, const PreparedRun& job) {
  for (int rank = 0; rank < std::ssize(job.device_bytes()); ++rank) {
    json["peak_activation_bytes"].push_back(job.layout().memory_of(rank).activations);
  }
  json["peak_bytes"] = job.device_bytes();
}

void add_offload(Json& json, const PreparedRun& job) {
  const Layout& layout = job.layout();
  json["recompute"] = kRecomputeNames[static_cast<int>(layout.recompute)];
  json["offload"] = Json::object();
  for (const TierChannel& channel : job.tiers().channels) {
    Json& tier = json["offload"][std::string(kTierNames[static_cast<int>(channel.tier)])];
    tier = {{"policy", kOffloadPolicyNames[static_cast<int>(job.plan().offload.policy)]},
            {"store_bytes_per_second", channel.store_rate},
            {"load_bytes_per_second", channel.load_rate}};
    for (std::size_t rank = 0; rank < job.device_bytes().size(); ++rank) {
      tier["stored_bytes"].push_back(layout.plan.program_of(rank).stored_bytes(channel.tier));
    }
    if (channel.tier != Tier::ssd) continue;
    tier["gpudirect"] = std::ranges::all_of(job.tiers().drives, &Drive::direct_file);
  }
}

void add_speed(Json& json, const PreparedRun& job, double seconds) {
  json["step_seconds"] = seconds;
  json["tokens_per_second"] = static_cast<double>(job.batch_shape().tokens()) / seconds;
}

Json json_of(const StepSummary& step) {
  Json json = {{"step_seconds", step.step},
               {"bubble_by_makespan", step.bubble(step.makespan)},
               {"bubble_by_span", step.bubble(step.span)}};
  for (const StepSummary::Rank& rank : step.ranks) {
    json["compute_seconds"].push_back(rank.compute);
    json["wait_seconds"].push_back(rank.wait);
    json["optimizer_seconds"].push_back(rank.optimizer);
    json["exposed_transfer_seconds"].push_back(rank.exposed_transfer);
  }
  return json;
}

void add_times(Json& json, const TimeReport& times) {
  using Rank = StepSummary::Rank;
  json["exposed_transfer_seconds"] =
      std::ranges::max(times.measured.ranks, {}, &Rank::exposed_transfer).exposed_transfer;
  json["measured"] = json_of(times.measured);
  json["simulated"] = times.predicted ? json_of(*times.predicted) : Json();
  json["slow_rank"] = times.slow ? Json(times.slow->rank) : Json();
}

std::string line_of(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace

std::string metrics_line(const PreparedRun& job, const StepRecord& record) {
  Json json = {{"step", record.step},
               {"loss", record.loss},
               {"grad_norm", record.gradient_norm},
               {"lr", record.lr}};
  if (record.validation_loss) json["val_loss"] = *record.validation_loss;
  add_speed(json, job, record.seconds);
  add_memory(json, job);
  return line_of(json);
}

std::string summary_line(const PreparedRun& job, const RunSummary& summary) {
  const Compute& compute = job.kernels().compute();
  const BatchShape& shape = job.batch_shape();
  Json json = {
      {"device", compute.on_gpu() ? "cuda" : "cpu"}, {"device_name", compute.device->info().name},
      {"emulated", compute.device->info().emulated}, {"dtype", name_of(compute.dtype)},
      {"parameters", job.model().parameter_count()}, {"schedule", summary.schedule},
      {"ranks", job.device_bytes().size()},          {"replicas", shape.replicas},
      {"microbatches", shape.microbatches},          {"tokens_per_step", shape.tokens()},
      {"split", blocks_of(job.layout().split)},      {"fast_paths", Json::object()}};
  for (const FastPath& path : job.kernels().ops().fast_paths()) {
    json["fast_paths"][path.name] = {
        {"enabled", path.enabled}, {"uses", path.uses}, {"fallbacks", path.fallbacks}};
  }
  if (const auto [forward, backward] = job.kernels().ops().attention_kernels(); !forward.empty()) {
    json["attention"] = {{"forward", forward}, {"backward", backward}};
  }
  add_memory(json, job);
  json["chosen_schedule"] = job.layout().schedule;
  json["microbatch_size"] = shape.microbatch.samples;
  json["global_batch"] = shape.samples();
  json["out"] = summary.folder.empty() ? Json() : Json(summary.folder);
  add_offload(json, job);
  if (summary.last) {
    json["steps"] = summary.last->step;
    json["loss"] = summary.last->loss;
    if (summary.last->validation_loss) json["val_loss"] = *summary.last->validation_loss;
    add_speed(json, job, summary.median_seconds);
    add_times(json, summary.times);
    json["switches"] = summary.switches;
    json["guesses"] = summary.guesses;
    json["guesses_stood"] = summary.guesses_stood;
    json["stopped_early"] = summary.stopped.has_value();
  }
  return line_of(json);
}

}  // namespace stagecraft
