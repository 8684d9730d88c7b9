#include "launch/commands/train/offload_report.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "runtime/offload/sizing.h"
#include "runtime/units.h"
#include "scheduler/timing/summary.h"

namespace stagecraft {
namespace {

std::string describe_traffic(const Plan& plan, Tier tier) {
  std::int64_t stored = 0;
  std::int64_t room = 0;
  for (const Program& program : plan.programs) {
    stored = std::max(stored, program.stored_bytes(tier));
    room = std::max(room, program.tier_bytes[static_cast<int>(tier)]);
  }
  if (stored == 0) return "nothing goes there";
  return fmt::format("a rank stores up to {} a step, in {}", format_bytes(stored),
                     format_bytes(room));
}

// Empty unless the drives would last less than a year.
std::string describe_wear(const PreparedRun& job, const std::vector<std::string>& hosts,
                          double endurance) {
  const Plan& plan = job.layout().plan;
  const Drives& drives = job.tiers().drives;
  if (std::ranges::all_of(drives, &Drive::lies_in_memory)) return {};
  std::map<std::string, std::int64_t> by_host;
  std::int64_t most = 0;
  for (std::size_t rank = 0; rank < hosts.size(); ++rank) {
    most = std::max(most, by_host[hosts[rank]] += plan.program_of(rank).stored_bytes(Tier::ssd));
  }
  if (most == 0) return {};
  const double step = summarize(plan, predict_step(job.layout(), job.timings())).step;
  const DriveLife life = drive_life(endurance * drives.size(), most, step);
  if (life.rated >= kSecondsPerYear) return {};
  return fmt::format(
      "writing {}/s would wear out an SSD rated for {:g} TB in {} ({} under SSDTrain's "
      "assumptions)",
      format_bytes(most / step / drives.size()), endurance / 1e12, format_lifespan(life.rated),
      format_lifespan(life.relaxed));
}

}  // namespace

std::vector<std::vector<std::string>> describe_offload(const PreparedRun& job,
                                                       const std::vector<std::string>& hosts,
                                                       double endurance) {
  const Layout& layout = job.layout();
  const Tiers& tiers = job.tiers();
  std::vector<std::vector<std::string>> rows;
  if (layout.recompute != Recompute::none) {
    rows.push_back({"recompute", std::string(kRecomputeNames[static_cast<int>(layout.recompute)])});
  }
  for (std::size_t channel = 0; channel < tiers.channels.size(); ++channel) {
    rows.push_back({"offload", tiers.descriptions[channel]});
    rows.push_back(
        {"", fmt::format("by the {} policy, {}",
                         kOffloadPolicyNames[static_cast<int>(job.plan().offload.policy)],
                         describe_traffic(layout.plan, tiers.channels[channel].tier))});
  }
  for (const std::string& notice : tiers.notices) rows.push_back({"note", notice});
  if (tiers.channels.empty() && has_offloads(layout.table)) {
    rows.push_back({"note", "under --offload none, the table's offloads and reloads do nothing"});
  }
  const auto redoes_product = [](const FastPath& path) {
    return path.name == "gelu-epilogue" && path.uses > 0;
  };
  if (layout.recompute == Recompute::selective &&
      std::ranges::any_of(job.kernels().ops().fast_paths(), redoes_product)) {
    rows.push_back(
        {"note", "GELU is recomputed with its product; --disable gelu-epilogue spares that"});
  }
  const std::string wear = describe_wear(job, hosts, endurance);
  if (!wear.empty()) rows.push_back({"WARNING", wear});
  return rows;
}

}  // namespace stagecraft
