#include "runtime/placement/cores.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <optional>
#include <set>
#include <span>

#include "comm/gather.h"

namespace stagecraft {
namespace {

std::vector<int> cores_of(pid_t process) {
  cpu_set_t mask;
  std::vector<int> cores;
  if (sched_getaffinity(process, sizeof mask, &mask) != 0) return cores;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &mask)) cores.push_back(core);
  }
  return cores;
}

void move_all_threads(const std::vector<int>& cores) {
  cpu_set_t mask;
  CPU_ZERO(&mask);
  for (const int core : cores) CPU_SET(core, &mask);
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    sched_setaffinity(std::stoi(task.path().filename().string()), sizeof mask, &mask);
  }
}

bool bound_by_default() {
  constexpr std::array kChoices = {
      "OMPI_MCA_hwloc_base_binding_policy", "OMPI_MCA_hwloc_base_cpu_list",
      "OMPI_MCA_hwloc_base_cpu_set",        "OMPI_MCA_rmaps_base_mapping_policy",
      "OMPI_MCA_rmaps_rank_file_path",      "OMPI_MCA_orte_rankfile"};
  const auto is_set = [](const char* name) { return std::getenv(name) != nullptr; };
  return is_set("OMPI_MCA_orte_bound_at_launch") && std::ranges::none_of(kChoices, is_set);
}

// A container may see all of its host's cores, and be allowed the time of only a few.
int cores_in_quota() {
  std::ifstream file("/sys/fs/cgroup/cpu.max");
  long quota = 0;
  long period = 0;
  return file >> quota >> period && period > 0 ? static_cast<int>(quota / period) : INT_MAX;
}

const std::vector<int>& allowed_cores(const CoreView& view) {
  return view.available.empty() ? view.cores : view.available;
}

std::vector<int> allowed_near_gpu(const CoreView& view) {
  std::vector<int> cores;
  std::ranges::set_intersection(allowed_cores(view), view.near_gpu, std::back_inserter(cores));
  return cores;
}

// The scheduler thread and NCCL's proxy threads spin, so a far core is better than a shared one.
std::optional<CoreClaim> claim_near_gpu(const std::vector<CoreView>& on_host, const CoreView& own) {
  constexpr std::int64_t kAmpleCores = 4;
  const std::vector<int>& allowed = allowed_cores(own);
  const std::vector<int> near = allowed_near_gpu(own);
  const auto before = std::ssize(allowed) / std::ranges::count(on_host, allowed, allowed_cores);
  const auto after = std::ssize(near) / std::ranges::count(on_host, near, allowed_near_gpu);
  if (after < std::clamp<std::int64_t>(before / 2, 1, kAmpleCores)) return std::nullopt;
  return CoreClaim{near, static_cast<int>(after)};
}

}  // namespace

std::string ranges_of(const std::vector<int>& numbers) {
  std::vector<std::string> ranges;
  for (std::size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
    ranges.push_back(first == last ? std::to_string(numbers[first])
                                   : fmt::format("{}-{}", numbers[first], numbers[last]));
  }
  return fmt::format("{}", fmt::join(ranges, ","));
}

std::string host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

std::vector<int> own_cores() { return cores_of(0); }

int launcher_core_count() { return static_cast<int>(cores_of(getppid()).size()); }

CoreClaim share_cores(const std::vector<CoreView>& ranks, int rank) {
  const CoreView& own = ranks[rank];
  std::vector<CoreView> on_host = ranks;
  std::erase_if(on_host, [&](const CoreView& other) { return other.host != own.host; });
  if (const std::optional<CoreClaim> claim = claim_near_gpu(on_host, own)) return *claim;
  std::set<int> used;
  for (const CoreView& other : on_host) used.insert(other.cores.begin(), other.cores.end());
  const auto place = std::ranges::count(std::span(ranks).first(rank), own.host, &CoreView::host);
  const auto on_same_cores = std::ranges::count(on_host, own.cores, &CoreView::cores);
  const std::int64_t neighbours = std::ssize(on_host);
  const std::int64_t available = std::ssize(own.available);
  if (available <= std::ssize(used) || available < neighbours) {
    return {own.cores, std::max(1, static_cast<int>(std::ssize(own.cores) / on_same_cores))};
  }
  const auto edge = [&](std::int64_t part) {
    return own.available.begin() + available * part / neighbours;
  };
  return {{edge(place), edge(place + 1)}, static_cast<int>(available / neighbours)};
}

int claim_cores(ProcessGroup& group, const std::vector<int>& near_gpu) {
  const std::vector<std::string> hosts = group.all_gather(host_name());
  const std::vector<std::vector<int>> cores = gather_lists(group, own_cores());
  const std::vector<std::vector<int>> available =
      gather_lists(group, bound_by_default() ? cores_of(getppid()) : std::vector<int>());
  const std::vector<std::vector<int>> near = gather_lists(group, near_gpu);
  std::vector<CoreView> views(group.size());
  for (int rank = 0; rank < group.size(); ++rank) {
    views[rank] = {hosts[rank], cores[rank], available[rank], near[rank]};
  }

  const CoreClaim claim = share_cores(views, group.rank());
  if (claim.cores != cores[group.rank()]) move_all_threads(claim.cores);
  const int neighbours = static_cast<int>(std::ranges::count(hosts, hosts[group.rank()]));
  const int threads = std::clamp(cores_in_quota() / neighbours, 1, claim.threads);
  return std::ranges::min(gather(group, threads));
}

}  // namespace stagecraft
