#include "runtime/profile/profile.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <limits>
#include <stdexcept>

#include "runtime/profile/layer_profiler.h"
#include "runtime/profile/layer_times.h"
#include "scheduler/timing/statistics.h"

namespace stagecraft {
namespace {

DeviceRates median_rates(const std::vector<DeviceRates>& ranks) {
  DeviceRates result;
  for (double DeviceRates::*rate : {&DeviceRates::product_flops, &DeviceRates::copy_bytes,
                                    &DeviceRates::upload_bytes, &DeviceRates::download_bytes}) {
    std::vector<double> values(ranks.size());
    std::ranges::transform(ranks, values.begin(), rate);
    result.*rate = median(values);
  }
  return result;
}

// Each as the flag that sets it, where there is one.
std::vector<std::string> traits_of(const ProfileKey& subject) {
  const auto& [config, shape, device, threads] = subject;
  return {fmt::format("--layers {}", config.blocks),
          fmt::format("--hidden {}", config.hidden),
          fmt::format("--heads {}", config.heads),
          fmt::format("--family {}", name_of(config.family)),
          config.is_llama()
              ? fmt::format("--kv-heads {} --head-size {}", config.kv_heads(), config.head_size())
              : "GPT-2's heads",
          fmt::format("--mlp-width {}", config.mlp_width),
          fmt::format("--vocab {}", config.vocab),
          fmt::format("--head {}", config.tied ? "tied" : "untied"),
          fmt::format("--seq {}", shape.seq),
          fmt::format("--microbatch-size {}", shape.samples),
          fmt::format("--dtype {}", name_of(shape.dtype)),
          fmt::format("the device '{}'", device),
          threads > 0 ? fmt::format("--threads {}", threads) : "a GPU"};
}

}  // namespace

ProfileKey profile_key_of(const Model& model, const Compute& compute) {
  return {.config = model.config(),
          .shape = model.shape(),
          .device = compute.device->info().name,
          .threads = compute.on_gpu() ? 0 : compute.threads};
}

Timings measure_timings(ProcessGroup& group, KernelContext& kernels, const Model& model,
                        double seconds) {
  LayerProfiler profiler(group, kernels, model, LayerProfiler::faithful_size(model, group.size()));
  profiler.run_for(seconds, std::numeric_limits<int>::max());
  Timings timings = profiler.timings();
  timings.network = measure_network(group, kernels.compute(), model, Care::full);
  return timings;
}

Profile measure_profile(ProcessGroup& group, KernelContext& kernels, const Model& model,
                        double seconds) {
  return {.key = profile_key_of(model, kernels.compute()),
          .ranks = group.size(),
          .timings = measure_timings(group, kernels, model, seconds),
          .rates = median_rates(probe_devices(group, kernels.compute()))};
}

void require_key(const Profile& profile, const ProfileKey& wanted, const std::string& path) {
  const std::vector<std::string> recorded = traits_of(profile.key);
  const std::vector<std::string> asked = traits_of(wanted);
  std::vector<std::string> theirs;
  std::vector<std::string> ours;
  for (std::size_t trait = 0; trait < recorded.size(); ++trait) {
    if (recorded[trait] == asked[trait]) continue;
    theirs.push_back(recorded[trait]);
    ours.push_back(asked[trait]);
  }
  if (theirs.empty()) return;
  throw std::invalid_argument(
      fmt::format("the profile '{}' holds only for {}, but this run has {}; give the same flags, "
                  "or make another with `stagecraft profile`",
                  path, fmt::join(theirs, ", "), fmt::join(ours, ", ")));
}

}  // namespace stagecraft
