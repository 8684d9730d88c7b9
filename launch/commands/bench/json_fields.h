#pragma once

#include "launch/commands/bench/results.h"

// The result file's layout, once for both the writer and the reader. `field(name, member)` moves
// one value; with Rule::positive, the reader refuses what the figures could not be derived from.
namespace stagecraft::throughput {

// Raised when a field goes or changes its meaning, and not when one is added.
inline constexpr int kFormatVersion = 1;
inline constexpr const char* kFormatName = "stagecraft-bench";

enum class Rule : std::uint8_t { any, positive };

void each_field(auto& field, Environment& environment) {
  field("version", environment.version);
  field("date", environment.date);
  field("command", environment.command);
  field("device", environment.device);
  field("device_name", environment.device_name);
  field("device_bytes", environment.device_bytes);
  field("emulated", environment.emulated);
  field("dtype", environment.dtype);
  field("peak_flops", environment.peak_flops, Rule::positive);
  field("ranks", environment.ranks);
  field("hosts", environment.hosts);
  field("cores", environment.cores);
  field("threads", environment.threads);
  field("libraries", environment.libraries);
  field("fast_paths", environment.fast_paths);
  field("nondeterministic", environment.nondeterministic);
  field("notices", environment.notices);
}

void each_field(auto& field, DeviceRates& rates) {
  field("product_flops_per_second", rates.product_flops, Rule::positive);
  field("copy_bytes_per_second", rates.copy_bytes);
  field("upload_bytes_per_second", rates.upload_bytes);
  field("download_bytes_per_second", rates.download_bytes);
}

void each_field(auto& field, LinkRates& link) {
  field("from", link.from);
  field("to", link.to);
  field("same_host", link.same_host);
  field("latency_seconds", link.latency);
  field("bytes_per_second", link.bandwidth);
}

void each_field(auto& field, AllReduceRates& rates) {
  field("bytes", rates.bytes);
  field("seconds", rates.seconds);
  field("bus_bytes_per_second", rates.bus_bandwidth);
}

void each_field(auto& field, Probes& probes) {
  field("devices", probes.devices);
  field("links", probes.links);
  field("all_reduce", probes.all_reduce);
}

void each_field(auto& field, Case& what) {
  field("workload", what.workload);
  field("model", what.model);
  field("seq", what.seq, Rule::positive);
  field("microbatch_size", what.microbatch_size, Rule::positive);
  field("schedule", what.schedule);
  field("chunks", what.chunks);
  field("ranks", what.ranks, Rule::positive);
  field("replicas", what.replicas, Rule::positive);
  field("microbatches", what.microbatches, Rule::positive);
  field("strategy", what.strategy);
}

void each_field(auto& field, StepSummary::Rank& seconds) {
  field("compute", seconds.compute);
  field("optimizer", seconds.optimizer);
  field("wait", seconds.wait);
  field("exposed_transfer", seconds.exposed_transfer);
}

void each_field(auto& field, Measurement& measured) {
  field("devices", measured.devices, Rule::positive);
  field("flops_per_token", measured.flops_per_token);
  field("warmup_steps", measured.warmup_steps);
  field("step_seconds", measured.step_seconds, Rule::positive);
  field("loss", measured.loss);
  field("makespan_bubble", measured.makespan_bubble);
  field("span_bubble", measured.span_bubble);
  field("split", measured.split);
  field("peak_bytes", measured.peak_bytes, Rule::positive);
  field("rank_seconds", measured.rank_seconds);
}

void each_field(auto& field, Row& row) {
  each_field(field, row.what);
  field("measured", row.measured);
  field("reason", row.reason);
}

void each_field(auto& field, Results& results) {
  field("environment", results.environment);
  field("probes", results.probes);
  field("cases", results.rows);
}

// Written for other programs, and never read back.
void each_field(auto& field, Figures& figures) {
  field("median_step_seconds", figures.median_seconds);
  field("spread", figures.spread);
  field("tokens_per_second", figures.tokens_per_second);
  field("tokens_per_second_per_device", figures.tokens_per_second_per_device);
  field("mfu", figures.mfu);
  field("product_share", figures.product_share);
}

}  // namespace stagecraft::throughput
