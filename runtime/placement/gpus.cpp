#include "runtime/placement/gpus.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <stdexcept>

namespace stagecraft {

GpuAssignment assign_gpus(const std::vector<GpuView>& ranks, GpuSharing allowed) {
  GpuAssignment assignment;
  std::map<std::string, int> ranks_so_far;                   // by host
  std::map<std::pair<std::string, std::string>, int> taken;  // by host and UUID
  for (int rank = 0; rank < std::ssize(ranks); ++rank) {
    const GpuView& view = ranks[rank];
    const int local_rank = ranks_so_far[view.host]++;
    const int index = local_rank % static_cast<int>(view.uuids.size());
    assignment.indices.push_back(index);
    const auto [user, is_free] = taken.try_emplace({view.host, view.uuids[index]}, rank);
    if (is_free) {
      assignment.isolated |= local_rank > 0 && view.uuids.size() == 1;
      continue;
    }
    if (allowed == GpuSharing::exclusive) {
      throw std::invalid_argument(fmt::format(
          "ranks {} and {} would both use GPU {} of {}, which has {} ranks for {} visible, and "
          "each rank needs a GPU of its own; start fewer ranks there, or pass --share-gpu (slow, "
          "but good for testing) or --device cpu",
          user->second, rank, index, view.host,
          std::ranges::count(ranks, view.host, &GpuView::host), view.uuids.size()));
    }
    assignment.sharing = GpuSharing::shared;
  }
  return assignment;
}

}  // namespace stagecraft
