#include "runtime/data/shards.h"

#include <fmt/core.h>

#include <cstdlib>
#include <filesystem>
#include <map>
#include <set>
#include <stdexcept>

#include "runtime/data/token_formats.h"

namespace stagecraft {
namespace {

namespace fs = std::filesystem;

// Returns a shard's stamp, or nothing unless `tokenize` wrote the file as the shard with this
// index.
std::optional<TokenStamp> stamp_of_shard(const std::string& whole, std::size_t index) {
  const std::string path = shard_path(whole, index);
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored)) return std::nullopt;
  const std::optional<TokenStamp> stamp = llmc_stamp(MappedFile(path).bytes());
  return stamp && stamp->shard == static_cast<std::int64_t>(index) ? stamp : std::nullopt;
}

}  // namespace

std::string shard_path(const std::string& path, std::size_t index) {
  const fs::path whole(path);
  return whole.parent_path() /
         fmt::format("{}_{:06}{}", whole.stem().string(), index, whole.extension().string());
}

void refuse_stale_shards(const std::vector<std::string>& paths) {
  const std::set<fs::path> all(paths.begin(), paths.end());
  std::map<fs::path, std::size_t> last_shards;  // for each --out, the newest run's last index
  for (const fs::path& path : all) {
    const std::string stem = path.stem();
    const std::size_t mark = stem.rfind('_');
    if (mark == std::string::npos) continue;
    const std::size_t index = std::strtoull(&stem[mark + 1], nullptr, 10);
    const fs::path whole = path.parent_path() / (stem.substr(0, mark) + path.extension().string());
    if (path != shard_path(whole, index)) continue;

    if (all.contains(whole) && stamp_of_shard(whole, index)) {
      throw std::invalid_argument(
          fmt::format("'{}' and '{}' are from different runs of `tokenize` with the same --out, so "
                      "one is stale; move the older away, or rename it if both are wanted",
                      whole.string(), path.string()));
    }
    const auto note_if_last = [&](std::size_t shard) {
      const std::optional<TokenStamp> stamp = stamp_of_shard(whole, shard);
      if (stamp && stamp->is_last) last_shards.emplace(whole, shard);
    };
    if (index > 0) note_if_last(index - 1);  // which need not be among the paths
    note_if_last(index);
    const auto last = last_shards.find(whole);
    if (last == last_shards.end() || index <= last->second) continue;
    throw std::invalid_argument(
        fmt::format("'{}' is a stale shard: `tokenize` last wrote {} of that name, ending with "
                    "'{}'; move the later ones away, or rename them if they are wanted",
                    path.string(), last->second + 1, shard_path(whole, last->second)));
  }
}

}  // namespace stagecraft
