#include "launch/commands/bench/results.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "runtime/units.h"
#include "scheduler/timing/statistics.h"

namespace stagecraft::throughput {
namespace {

std::string listed(const std::vector<std::string>& names, const char* separator = ", ") {
  return names.empty() ? "none" : fmt::format("{}", fmt::join(names, separator));
}

}  // namespace

std::string Case::layout_name() const {
  return (strategy.empty() ? "" : strategy + ": ") + schedule +
         (chunks ? fmt::format(", chunks {}", *chunks) : "") +
         (replicas > 1 ? fmt::format(", replicas {}", replicas) : "");
}

std::optional<Figures> figures_of(const Results& results, const Row& row) {
  if (!row.measured) return std::nullopt;
  const Measurement& measured = *row.measured;
  const std::vector<double>& seconds = measured.step_seconds;
  Figures figures{.median_seconds = median(seconds)};
  if (seconds.size() > 1) {
    figures.spread = (quantile(seconds, 0.9) - quantile(seconds, 0.1)) / figures.median_seconds;
  }
  figures.tokens_per_second = row.what.tokens_per_step() / figures.median_seconds;
  figures.tokens_per_second_per_device = figures.tokens_per_second / measured.devices;

  const double flop_rate = figures.tokens_per_second * measured.flops_per_token;
  if (const std::optional<double> peak = results.environment.peak_flops) {
    figures.mfu = flop_rate / (*peak * measured.devices);
  }
  if (std::ssize(results.probes.devices) >= row.what.ranks) {
    double product_rate = 0;
    for (int rank = 0; rank < row.what.ranks; ++rank) {
      product_rate += results.probes.devices[rank].product_flops;
    }
    figures.product_share = flop_rate / product_rate;
  }
  return figures;
}

std::vector<Fact> facts_of(const Environment& environment) {
  return {{"version", environment.version},
          {"device", fmt::format("{} ({}, {})", environment.device, environment.device_name,
                                 format_bytes(environment.device_bytes))},
          {"dtype", environment.dtype + (environment.nondeterministic ? ", nondeterministic" : "")},
          {"hosts", listed(environment.hosts)},
          {"cores", std::to_string(environment.cores)},
          {"ranks", std::to_string(environment.ranks)},
          {"threads", std::to_string(environment.threads)},
          {"libraries", listed(environment.libraries)},
          {"fast paths", listed(environment.fast_paths)},
          {"command", environment.command},
          {"notes", listed(environment.notices, "; ")}};
}

}  // namespace stagecraft::throughput
