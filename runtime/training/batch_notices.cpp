#include "runtime/training/batch_notices.h"

#include <fmt/core.h>

#include <utility>

#include "runtime/planning/estimates.h"

namespace stagecraft {

std::optional<std::string> batch_notice(BatchRequest request) {
  const auto samples = [&] { return choose_batch(request).samples() * request.replicas; };
  const std::int64_t chosen = samples();
  const std::optional<std::int64_t> resumed = std::exchange(request.resumed_batch, std::nullopt);
  if (resumed && *resumed != chosen) {
    return fmt::format("a step has {} samples from here on, where the saved run's had {}", chosen,
                       *resumed);
  }
  if (samples() != chosen) {
    return fmt::format("a step keeps the saved run's {} samples; --global-batch changes that",
                       chosen);
  }
  request.data_tokens.reset();
  if (samples() == chosen) return std::nullopt;
  return fmt::format(
      "the data is small, so a step has {} samples and not {}; --global-batch changes that", chosen,
      samples());
}

std::optional<std::string> idle_notice(const Layout& layout, bool split_was_given) {
  const PipelineIdle idle = pipeline_idle(layout, split_was_given);
  if (idle.share <= kMostIdle) return std::nullopt;
  return fmt::format(
      "with {} microbatches, a pipeline of {} ranks is idle for {:.1f}% of a step; about {} would "
      "keep it busy, so raise --microbatches, or shorten the pipeline with --replicas",
      layout.table.microbatches, layout.table.ranks(), 100 * idle.share, idle.microbatches);
}

}  // namespace stagecraft
