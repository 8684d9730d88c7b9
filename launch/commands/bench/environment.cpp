#include "launch/commands/bench/environment.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <fstream>
#include <thread>

#include "launch/commands/bench/peaks.h"
#include "launch/shell_word.h"
#include "runtime/placement/cores.h"

namespace stagecraft::throughput {
namespace {

void add_once(std::vector<std::string>& list, const std::string& item) {
  if (std::ranges::count(list, item) == 0) list.push_back(item);
}

std::vector<std::string> distinct_over_ranks(ProcessGroup& group, const std::string& own) {
  std::vector<std::string> values;
  for (const std::string& value : group.all_gather(own)) add_once(values, value);
  return values;
}

std::string command_line() {
  std::ifstream file("/proc/self/cmdline");
  std::vector<std::string> words;
  for (std::string word; std::getline(file, word, '\0');) words.push_back(shell_word(word));
  return fmt::format("{}", fmt::join(words, " "));
}

std::string utc_now() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%FT%TZ", gmtime_r(&now, &parts));
  return text.data();
}

}  // namespace

Environment survey_environment(ProcessGroup& group, const Compute& compute) {
  const DeviceInfo& device = compute.device->info();
  // A mixture of cards has no known name, and so no peak.
  const std::string name =
      fmt::format("{}", fmt::join(distinct_over_ranks(group, device.name), " and "));
  std::vector<std::string> libraries = device.libraries;
  if (compute.on_gpu()) libraries.push_back(nccl_version());
  return {.version = STAGECRAFT_VERSION,
          .date = utc_now(),
          .command = command_line(),
          .device = compute.on_gpu() ? "cuda" : "cpu",
          .device_name = name,
          .device_bytes = device.memory_bytes,
          .emulated = device.emulated,
          .dtype = std::string(name_of(compute.dtype)),
          .peak_flops = dense_peak_flops(name, compute.dtype),
          .ranks = group.size(),
          .hosts = distinct_over_ranks(group, host_name()),
          .cores = static_cast<int>(std::thread::hardware_concurrency()),
          .threads = compute.threads,
          .libraries = libraries,
          .nondeterministic = compute.ops.nondeterministic,
          .notices = compute.notices};
}

void note_fast_paths(Environment& environment, const KernelContext& kernels) {
  for (const FastPath& path : kernels.ops().fast_paths()) {
    if (path.uses > 0) add_once(environment.fast_paths, path.name);
  }
  for (const std::string& warning : kernels.warnings()) add_once(environment.notices, warning);
  for (const std::string& fallback : kernels.fallbacks()) add_once(environment.notices, fallback);
}

}  // namespace stagecraft::throughput
