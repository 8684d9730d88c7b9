#include "runtime/checkpoint/manifest.h"

#include <xxhash.h>

#include <algorithm>
#include <utility>

#include "model/files/json_file.h"

#include "runtime/checkpoint/percent_encoding.h"

namespace stagecraft {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Progress, step, updates, samples)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Piece, tensor, first, count, checksums)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ShardFile, name, bytes, header_checksum, pieces)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StoredFlags, flags, relative_paths, first_weights, ranks)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LossTrend, baseline, mean, best_mean, steps,
                                   steps_above_baseline, steps_skipped, healthy, diverged)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RunHistory, trend, healthy_step, timed_steps)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Manifest, progress, settings, files, assets, byte_tokens, run,
                                   history)

namespace {

constexpr const char* kFormat = "stagecraft-checkpoint";
constexpr std::size_t kLargest = std::size_t{256} << 20;
constexpr std::uint64_t kLargestCount = std::uint64_t{1} << 56;  // so that sums of a few still fit

// These are stored as text, since a manifest's numbers are all counts.
constexpr std::array kLosses = {"baseline", "mean", "best_mean"};

// A checksum rules out accidents, but not a manifest that another program wrote.
bool has_only_counts(const nlohmann::json& json) {
  if (json.is_structured()) return std::all_of(json.begin(), json.end(), has_only_counts);
  return !json.is_number() ||
         (json.is_number_unsigned() && json.get<std::uint64_t>() <= kLargestCount);
}

// A path is any bytes, but JSON holds only Unicode. So words are percent-encoded, as in a URL.
std::string as_ascii(std::string_view word) {
  return percent_encoded(word, [](unsigned char byte) { return byte <= 0x7f; });
}

StoredFlags recoded(StoredFlags run, std::string (*recode)(std::string_view)) {
  for (auto& [name, words] : run.flags) std::ranges::transform(words, words.begin(), recode);
  for (const auto& [whole, relative] : std::exchange(run.relative_paths, {}))
    run.relative_paths[recode(whole)] = recode(relative);
  return run;
}

Manifest with_pieces_checked(Manifest manifest, const std::string& path) {
  for (const ShardFile& file : manifest.files) {
    std::int64_t room = file.bytes / static_cast<std::int64_t>(sizeof(float));
    for (const Piece& piece : file.pieces) {
      room -= piece.count;
      if (room >= 0) continue;
      throw DamagedCheckpoint(
          fmt::format("'{}' lists more elements than fit in {}", path, file.name));
    }
  }
  return manifest;
}

// Throws DamagedCheckpoint unless the text is a JSON object whose checksum fits its other fields.
nlohmann::json parse_whole(std::string_view text, const std::string& path) {
  if (text.size() > kLargest) {
    throw DamagedCheckpoint(
        fmt::format("'{}' has {} bytes, but at most {} are read", path, text.size(), kLargest));
  }
  nlohmann::json json;
  try {
    json = parse_json_object(text, path);
  } catch (const std::invalid_argument&) {
    throw DamagedCheckpoint(fmt::format("'{}' is not JSON", path));
  }
  const nlohmann::json stated = json["checksum"];
  json.erase("checksum");
  if (stated != checksum_of(json.dump())) {
    throw DamagedCheckpoint(fmt::format("'{}' does not match its checksum", path));
  }
  return json;
}

}  // namespace

std::string checksum_of(std::string_view bytes) {
  return fmt::format("{:016x}", XXH3_64bits(bytes.data(), bytes.size()));
}

std::string to_text(const Manifest& manifest) {
  nlohmann::json json = manifest;
  json["run"] = recoded(manifest.run, as_ascii);
  nlohmann::json& trend = json["history"]["trend"];
  for (const char* loss : kLosses) trend[loss] = trend[loss].dump();
  json["format"] = kFormat;
  json["version"] = kCheckpointVersion;
  const std::string checksum = checksum_of(json.dump());
  json["checksum"] = checksum;
  return json.dump() + '\n';
}

Manifest parse_manifest(std::string_view text, const std::string& path) {
  nlohmann::json json = parse_whole(text, path);
  if (json["format"] != kFormat ||
      (json["version"] != 1 && json["version"] != kCheckpointVersion)) {
    throw std::invalid_argument(fmt::format(
        "'{}' is version {} of {}, but this program reads versions 1 to {} of \"{}\"; use a newer "
        "stagecraft",
        path, json["version"].dump(), json["format"].dump(), kCheckpointVersion, kFormat));
  }
  if (!has_only_counts(json))
    throw DamagedCheckpoint(fmt::format("'{}' has a number that is not a count", path));
  try {
    if (json["version"] == 1) {
      json["settings"]["family"] = "gpt2";
      json["companions"] = nlohmann::json::object();
      json["byte_tokens"] = false;
    }
    if (json.contains("run")) {
      nlohmann::json& trend = json["history"]["trend"];
      for (const char* loss : kLosses)
        trend[loss] = nlohmann::json::parse(trend[loss].get<std::string>());
    } else {  // as version 0.1.0 wrote it
      json["run"] = StoredFlags();
      json["history"] = RunHistory();
    }
    auto manifest = json.get<Manifest>();
    manifest.run = recoded(std::move(manifest.run), percent_decoded);
    return with_pieces_checked(std::move(manifest), path);
  } catch (const nlohmann::json::exception& error) {
    throw DamagedCheckpoint(fmt::format("'{}' lacks a field: {}", path, error.what()));
  }
}

}  // namespace stagecraft
