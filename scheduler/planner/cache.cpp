#include "scheduler/planner/cache.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>
#include <random>
#include <stdexcept>
#include <system_error>
#include <utility>

#include "scheduler/files/table_file.h"
#include "scheduler/files/text.h"
#include "scheduler/planner/random.h"

namespace stagecraft::planner {
namespace {

using Json = nlohmann::json;

constexpr const char* kFormat = "stagecraft-plan";
constexpr int kVersion = 1;
constexpr std::size_t kMostNear = 4;

// An absent offload time or limit is -1.
Json describe(const Problem& problem) {
  std::vector<double> times = {problem.costs.latency};
  std::vector<double> sizes;
  for (int stage = 0; stage < problem.stages(); ++stage) {
    const StageCost& cost = problem.costs.of(stage);
    times.insert(times.end(), {cost.f, cost.b, cost.w, cost.offload.value_or(-1)});
    sizes.insert(sizes.end(), {cost.held_after_f, cost.held_after_b});
  }
  for (const double limit : problem.limits) sizes.push_back(limit < kInfinity ? limit : -1);
  return {{"rank_of_stage", problem.rank_of},
          {"microbatches", problem.microbatches},
          {"objective", name_of(problem.objective)},
          {"ranks_per_channel", problem.costs.ranks_per_channel},
          {"times", times},
          {"sizes", sizes}};
}

// The hash only names a file. A look-up compares the whole problem, so a collision gives no wrong
// plan.
std::string digest(const Json& json) {
  std::uint64_t hash = 0;
  for (const unsigned char byte : json.dump()) hash = Random(hash ^ byte).next();
  return fmt::format("{:016x}", hash);
}

std::string family_of(const Problem& problem) { return digest(problem.rank_of) + "-"; }

// How different two problems are. It compares the proportions of their costs, because a table is
// equally good in any unit.
double distance(const Json& one, const Json& other) {
  double sum = one.at("objective") == other.at("objective") ? 0 : 0.1;
  for (const char* part : {"times", "sizes"}) {
    const auto shares = [&](const Json& json) {
      auto values = json.at(part).get<std::vector<double>>();
      double total = 0;
      for (double& value : values) total += value = std::max(value, 0.0);
      for (double& value : values) value = total > 0 ? value / total : 0;
      return values;
    };
    const std::vector<double> ours = shares(one);
    const std::vector<double> theirs = shares(other);
    for (std::size_t i = 0; i < ours.size(); ++i) sum += std::abs(ours[i] - theirs.at(i));
  }
  return sum;
}

// Adapts a stored table to the problem, by removing the extra microbatches and any offloads that
// the problem does not allow.
Table trimmed(Table table, const Problem& problem) {
  table.microbatches = std::min(table.microbatches, problem.microbatches);
  for (std::vector<Op>& row : table.rows) {
    std::erase_if(row, [&](const Op& op) {
      return op.microbatch >= problem.microbatches ||
             (!is_compute(op.kind) && op.stage < problem.stages() &&
              !problem.may_offload(op.stage));
    });
  }
  if (!suits(table, problem)) throw std::invalid_argument("its table is not of its problem");
  return table;
}

}  // namespace

Cache::Cache(std::filesystem::path folder) : folder_(std::move(folder)) {
  std::error_code error;
  std::filesystem::create_directories(folder_, error);
  if (!error && access(folder_.c_str(), R_OK | W_OK | X_OK) != 0)
    error = {errno, std::generic_category()};
  if (!error) return;
  throw std::invalid_argument(fmt::format("cannot keep a cache in '{}' ({}); name another folder",
                                          folder_.string(), error.message()));
}

Cache::Findings Cache::look_up(const Problem& problem) const {
  const Json wanted = describe(problem);
  const std::string family = family_of(problem);
  Findings findings;
  const auto guarded = [&](const std::filesystem::path& path, const auto& action) {
    try {
      action();
    } catch (const std::exception&) {
      findings.notices.push_back(
          fmt::format("passed over '{}', which is damaged or of another version", path.string()));
    }
  };
  struct Entry {
    double distance;
    std::filesystem::path path;
    Json json;
  };
  std::vector<Entry> entries;
  std::error_code ignored;
  for (const auto& file : std::filesystem::directory_iterator(folder_, ignored)) {
    const std::filesystem::path& path = file.path();
    if (!path.filename().string().starts_with(family) || path.extension() != ".json") continue;
    guarded(path, [&] {
      Json json = Json::parse(read_bytes(path));
      if (json.at("format") != kFormat || json.at("version") != kVersion)
        throw std::invalid_argument("another version");
      const Json& own = json.at("problem");
      if (own.at("microbatches") < problem.microbatches) return;
      const double apart = own == wanted ? -1 : distance(wanted, own);
      entries.push_back({apart, path, std::move(json)});
    });
  }
  std::ranges::sort(entries, {},
                    [](const Entry& entry) { return std::tie(entry.distance, entry.path); });
  for (const Entry& entry : entries) {
    if (findings.near.size() == kMostNear) break;
    guarded(entry.path, [&] {
      const Json& json = entry.json;
      Table table = trimmed(parse_table(json.at("table")), problem);
      if (entry.distance >= 0) return findings.near.push_back(std::move(table));
      const Score score = score_of(table, problem);
      if (!score.fits() || json.at("lower_bound") > score.value)
        throw std::invalid_argument("altered");
      findings.exact = {std::move(table), json.at("lower_bound"), json.at("seconds"),
                        json.at("iterations")};
    });
  }
  return findings;
}

std::optional<std::string> Cache::store(const Problem& problem, const CachedPlan& plan) const {
  const Json json = {{"format", kFormat},
                     {"version", kVersion},
                     {"problem", describe(problem)},
                     {"table", format_table(plan.table)},
                     {"lower_bound", plan.lower_bound},
                     {"seconds", plan.seconds},
                     {"iterations", plan.iterations}};
  const std::filesystem::path path =
      folder_ / (family_of(problem) + digest(json["problem"]) + ".json");
  const std::string draft = fmt::format("{}.{:x}", path.string(), std::random_device()());
  std::ofstream file(draft);
  file << json.dump() << '\n';
  file.close();
  std::error_code error(errno, std::generic_category());
  if (file) std::filesystem::rename(draft, path, error);
  if (file && !error) return std::nullopt;
  const std::string why = error.message();
  std::filesystem::remove(draft, error);
  return fmt::format("could not write '{}' ({})", path.string(), why);
}

}  // namespace stagecraft::planner
