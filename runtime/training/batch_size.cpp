#include "runtime/training/batch_size.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <limits>
#include <stdexcept>
#include <string>

#include "runtime/planning/layout.h"

namespace stagecraft {
namespace {

// Enough for a GPU's matrix products to run at full speed.
constexpr std::int64_t kMicrobatchTokens = 16384;
// A quarter of an 80 GB card.
constexpr std::int64_t kActivationBytes = std::int64_t{20} << 30;
// A very small model gains nothing from large steps.
constexpr std::int64_t kWeightsPerToken = 4096;
constexpr std::int64_t kMostDefaultMicrobatches = 64;
constexpr std::int64_t kFewestStepsInAPass = 16;

std::int64_t power_of_two_within(std::int64_t value) {
  return static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(std::max<std::int64_t>(value, 1)));
}

std::int64_t nearest_quotient(std::int64_t value, std::int64_t divisor) {
  return std::max<std::int64_t>(1, (value + divisor / 2) / divisor);
}

// Under 1F1B the first of P ranks holds P microbatches of a P-th of the model. That is one
// microbatch of the whole model at any rank count. It is counted in bf16, so that runs in either
// type take the same batch.
std::int64_t gpu_microbatch_size(const BatchRequest& request) {
  const ModelConfig& config = request.config;
  const Model model(config, {.samples = 1, .seq = request.seq, .dtype = DType::bf16});
  const auto sample_bytes = static_cast<std::int64_t>(
      stage_costs(workload_of(model, {}), {0, model.layer_count()}).of(0).held_after_f);
  const std::int64_t block_weights =
      config.blocks * config.hidden *
      (config.qkv_width() + config.query_width() + config.mlp_expanded_width() + config.mlp_width);
  const std::int64_t useful = std::max(
      request.base.samples, power_of_two_within(block_weights / kWeightsPerToken / request.seq));
  return std::min({useful, power_of_two_within(kMicrobatchTokens / request.seq),
                   power_of_two_within(kActivationBytes / sample_bytes)});
}

// The batch where nothing is given and data is plentiful. A pipeline seldom has more ranks than the
// model has blocks, so two microbatches a block keep it busy.
BatchSize full_batch(const BatchRequest& request) {
  if (request.device == DeviceKind::cpu) return {request.base.samples, kFewestDefaultMicrobatches};
  const auto two_a_block =
      static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(2 * request.config.blocks));
  return {request.base.fixed ? request.base.samples : gpu_microbatch_size(request),
          static_cast<int>(std::clamp<std::int64_t>(two_a_block, kFewestDefaultMicrobatches,
                                                    kMostDefaultMicrobatches))};
}

// Small data first lowers the count of microbatches, and then their size.
BatchSize fit_to_data(const BatchRequest& request, const BatchSize& full) {
  const std::int64_t room = request.data_tokens.value_or(std::numeric_limits<std::int64_t>::max()) /
                            request.seq / kFewestStepsInAPass / request.replicas;
  const int microbatches = request.microbatches.value_or(std::clamp<std::int64_t>(
      power_of_two_within(room / request.microbatch_size.value_or(full.microbatch_size)),
      kFewestDefaultMicrobatches, full.microbatches));
  const std::int64_t fitting =
      std::max(request.base.samples, power_of_two_within(room / microbatches));
  return {request.microbatch_size.value_or(std::min(fitting, full.microbatch_size)), microbatches};
}

std::int64_t largest_divisor(std::int64_t value, std::int64_t most) {
  while (value % most != 0) --most;
  return most;
}

BatchSize in_microbatches_of(std::int64_t size, std::int64_t samples) {
  return {size, static_cast<int>(std::min<std::int64_t>(nearest_quotient(samples, size),
                                                        std::numeric_limits<int>::max()))};
}

void require_divisible(const BatchRequest& request, std::int64_t batch) {
  const std::int64_t unit =
      request.microbatch_size.value_or(1) * request.microbatches.value_or(1) * request.replicas;
  const bool all_given = request.microbatch_size && request.microbatches;
  if (all_given ? batch == unit : batch % unit == 0) return;

  std::string factors;
  const auto add = [&](std::int64_t count, const char* what) {
    factors += fmt::format("{}{} {}", factors.empty() ? "" : " x ", count, what);
  };
  if (request.replicas > 1) add(request.replicas, "replicas");
  if (request.microbatches) add(*request.microbatches, "microbatches");
  if (request.microbatch_size) add(*request.microbatch_size, "samples in a microbatch");
  if (all_given) {
    throw std::invalid_argument(
        fmt::format("--global-batch is {}, but a step of {} has {} samples; leave out one of "
                    "--global-batch, --microbatches and --microbatch-size",
                    batch, factors, unit));
  }
  const std::int64_t below = batch / unit * unit;
  throw std::invalid_argument(
      fmt::format("--global-batch is {}, but must be a multiple of a step's {}; give {}{}", batch,
                  factors, below > 0 ? fmt::format("{} or ", below) : "", below + unit));
}

BatchSize divide_global_batch(const BatchRequest& request, std::int64_t batch,
                              const BatchSize& full) {
  require_divisible(request, batch);
  const std::int64_t samples = batch / request.replicas;
  if (request.microbatches) return {samples / *request.microbatches, *request.microbatches};
  if (request.microbatch_size) return in_microbatches_of(*request.microbatch_size, samples);
  const std::int64_t most = std::min(
      full.microbatch_size, std::max(request.base.samples, samples / kFewestDefaultMicrobatches));
  return in_microbatches_of(largest_divisor(samples, most), samples);
}

// For a run whose batch is not the one that these flags would start with. Its microbatches keep the
// model's base size unless the batch is large.
BatchSize keep_resumed_batch(const BatchRequest& request, std::int64_t batch,
                             const BatchSize& full) {
  const std::int64_t samples = nearest_quotient(batch, request.replicas);
  if (request.microbatch_size) return in_microbatches_of(*request.microbatch_size, samples);
  const auto [least, most] = std::minmax(request.base.samples, full.microbatch_size);
  if (request.microbatches) {
    return {std::clamp(nearest_quotient(samples, *request.microbatches), least, most),
            *request.microbatches};
  }
  const std::int64_t size =
      std::clamp(power_of_two_within(samples / full.microbatches), request.base.samples, most);
  return in_microbatches_of(largest_divisor(samples, size), samples);
}

}  // namespace

BatchSize choose_batch(const BatchRequest& request) {
  const BatchSize full = full_batch(request);
  if (request.global_batch) return divide_global_batch(request, *request.global_batch, full);
  const BatchSize fresh = fit_to_data(request, full);
  if (!request.resumed_batch || *request.resumed_batch == fresh.samples() * request.replicas ||
      (request.microbatch_size && request.microbatches)) {
    return fresh;
  }
  return keep_resumed_batch(request, *request.resumed_batch, full);
}

}  // namespace stagecraft
