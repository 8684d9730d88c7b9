#include "runtime/checkpoint/assets.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <climits>
#include <filesystem>
#include <fstream>
#include <set>

#include "model/files/hugging_face.h"
#include "model/files/mapped_file.h"
#include "model/files/text_file.h"
#include "model/tokenizer/tokenizer.h"
#include "runtime/checkpoint/checkpoint.h"
#include "runtime/checkpoint/percent_encoding.h"
#include "runtime/checkpoint/step_folders.h"
#include "runtime/data/mismatches.h"
#include "runtime/units.h"

namespace stagecraft {
namespace {

namespace fs = std::filesystem;

constexpr std::array kModelFiles = {kFolderConfigName, kGenerationConfigName};
constexpr std::array kTokenizerFiles = {
    "tokenizer.json",        "vocab.json",        "merges.txt",          "tokenizer.model",
    "tokenizer_config.json", "added_tokens.json", "chat_template.jinja", "special_tokens_map.json",
    "chat_template.json"};
constexpr std::string_view kTemplatesFolder = "additional_chat_templates/";

// Every rank holds the assets in memory, and every checkpoint has a copy.
constexpr std::int64_t kMostOtherBytes = std::int64_t{128} << 20;
constexpr std::size_t kMostFiles = 1000;

// Whether transformers reads a file of this name as a model's configuration or tokenizer.
bool is_settings_file(std::string_view name) {
  return std::ranges::count(kModelFiles, name) + std::ranges::count(kTokenizerFiles, name) > 0;
}

bool belongs_to_tokenizer(std::string_view path) {
  return std::ranges::count(kTokenizerFiles, path) > 0 || path.starts_with(kTemplatesFolder);
}

// Weights and optimizer state in any format, which training makes stale.
bool is_weights(const fs::path& path) {
  constexpr std::array kEndings = {".safetensors", ".bin",  ".pt",     ".pth",       ".ckpt",
                                   ".distcp",      ".gguf", ".onnx",   ".onnx_data", ".h5",
                                   ".msgpack",     ".ot",   ".tflite", ".index.json"};
  const std::string name = path.filename();
  return name != "training_args.bin" &&
         std::ranges::any_of(kEndings, [&](const char* ending) { return name.ends_with(ending); });
}

std::set<fs::path> entries_of(const fs::path& folder) {
  std::error_code ignored;
  return {fs::directory_iterator(folder, ignored), fs::directory_iterator()};
}

// A subfolder that has weights is another model, or a run.
bool is_part_of_model(const fs::path& subfolder) {
  return !subfolder.filename().string().starts_with('.') && !is_symlink(subfolder) &&
         std::ranges::none_of(entries_of(subfolder), is_weights) && saved_steps(subfolder).empty();
}

// A file's name in a checkpoint. Percent-encoding makes its path one name in plain ASCII, and keeps
// a model's own manifest.json apart from the checkpoint's.
std::string stored_name(std::string_view path) {
  return percent_encoded(path, [&](unsigned char byte) {
    return byte >= ' ' && byte <= '~' && byte != '/' && (byte != '.' || path != kManifestName);
  });
}

// Empty if the file can be kept as an asset. `room` is in bytes, and `kept` counts files.
std::string why_left_out(const fs::path& file, const std::string& path, std::int64_t room,
                         std::size_t kept) {
  if (is_settings_file(path)) return "";
  // Exports are published, and a file such as .env holds secrets.
  if (file.filename().string().starts_with('.') && file.filename() != ".gitattributes" &&
      path != kTokenizerRecordName) {
    return "it is hidden";
  }
  if (!std::ifstream(file)) return "it cannot be read";
  if (stored_name(path).size() > NAME_MAX) return "its path is too long";
  if (static_cast<std::int64_t>(file_size(file)) <= room && kept < kMostFiles) return "";
  return fmt::format("they keep at most {} and {} of a folder's other files",
                     format_bytes(kMostOtherBytes), kMostFiles);
}

struct Listing {
  std::vector<std::string> kept;                              // paths from the folder
  std::vector<std::pair<std::string, std::string>> left_out;  // each path with its reason
};

// Breadth first, so that the limits leave out the deepest files.
Listing list_folder(const fs::path& folder) {
  Listing listing;
  std::int64_t room = kMostOtherBytes;
  std::vector<fs::path> folders = {""};
  for (std::size_t next = 0; next < folders.size() && listing.left_out.size() < kMostFiles;
       ++next) {
    for (const fs::path& entry : entries_of(folder / folders[next])) {
      const std::string name = entry.filename();
      const std::string path = folders[next] / name;
      std::error_code ignored;
      if (is_directory(entry, ignored) && is_part_of_model(entry)) folders.emplace_back(path);
      if (!is_regular_file(entry, ignored) || is_weights(entry) || name == ".git" ||
          (name.starts_with(".stagecraft") && path != kTokenizerRecordName)) {
        continue;
      }
      if (std::string why = why_left_out(entry, path, room, listing.kept.size()); !why.empty()) {
        listing.left_out.emplace_back(path, std::move(why));
        continue;
      }
      listing.kept.push_back(path);
      if (!is_settings_file(path)) room -= static_cast<std::int64_t>(file_size(entry));
    }
  }
  return listing;
}

// Maps each asset's path in a model's folder to its place on the disk, which differs in a
// checkpoint.
std::map<std::string, fs::path> files_of(const fs::path& folder) {
  std::map<std::string, fs::path> files;
  if (exists(folder / "rank-00000.safetensors") && exists(folder / kManifestName)) {
    const Checkpoint checkpoint(folder);
    for (const auto& [name, checksum] : checkpoint.manifest().assets)
      files[asset_path(name)] = folder / fs::path(name).filename();
  } else {
    for (const std::string& path : list_folder(folder).kept) files[path] = folder / path;
  }
  return files;
}

}  // namespace

std::string asset_path(std::string_view name) {
  std::string decoded = percent_decoded(name);
  std::erase(decoded, '\0');
  return (fs::path("/") / decoded).lexically_normal().relative_path();
}

Assets read_assets(const std::string& folder, const std::string& tokenizer) {
  std::map<std::string, fs::path> files;
  if (!folder.empty()) files = files_of(folder);
  if (!folder.empty() && (!tokenizer.empty() || !tokenizer_files(folder).empty()))
    std::erase_if(files, [](const auto& file) { return belongs_to_tokenizer(file.first); });
  if (!tokenizer.empty()) {
    for (const std::string& path : tokenizer_files(tokenizer))
      files[path == tokenizer ? "tokenizer.json" : fs::path(path).filename()] = path;
  }
  if (fs::is_directory(tokenizer)) {
    for (const auto& [path, place] : files_of(tokenizer)) {
      if (belongs_to_tokenizer(path)) files[path] = place;
    }
  }
  Assets assets;
  for (const auto& [path, place] : files) {
    // Settings come out as plain UTF-8, which is all that transformers reads.
    const bool is_text = is_settings_file(path) && path != "tokenizer.model";
    assets[stored_name(path)] =
        is_text ? read_text_file(place) : std::string(MappedFile(place).bytes());
  }
  return assets;
}

std::vector<std::string> asset_notices(const std::string& folder) {
  std::map<std::string, std::vector<std::string>> paths_by_reason;
  for (const auto& [path, why] : list_folder(folder).left_out) paths_by_reason[why].push_back(path);
  std::vector<std::string> notices;
  notices.reserve(paths_by_reason.size());
  for (const auto& [why, paths] : paths_by_reason) {
    notices.push_back(fmt::format("checkpoints and exports go without '{}'{}: {}", paths[0],
                                  paths.size() > 1 ? " and others" : "", why));
  }
  return notices;
}

}  // namespace stagecraft
