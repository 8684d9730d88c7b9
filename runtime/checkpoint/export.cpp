#include "runtime/checkpoint/export.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <set>
#include <stdexcept>

#include "model/files/hugging_face.h"
#include "model/files/safetensors.h"
#include "runtime/checkpoint/durable_file.h"
#include "runtime/checkpoint/exported_files.h"
#include "runtime/checkpoint/step_folders.h"

namespace stagecraft {
namespace {

namespace fs = std::filesystem;

constexpr const char* kMarkName = ".stagecraft-export";  // an empty file, in a folder that is ours
constexpr const char* kDraftName = ".stagecraft-export-draft";

using Shard = std::vector<const Parameter*>;

// Those that an export would replace, or that would be taken for a part of it.
std::vector<fs::path> model_files_in(const fs::path& folder) {
  std::vector<fs::path> files;
  for (const fs::path& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.filename();
    const bool weights = name.starts_with("model") && name.ends_with(".safetensors");
    if (weights || name == kFolderIndexName || is_companion(name)) files.push_back(entry);
  }
  std::ranges::sort(files);
  return files;
}

// A hidden folder inside the export's, which goes with this object. So does the export's own, if
// it was made for nothing.
class Draft {
 public:
  explicit Draft(fs::path folder) : folder_(std::move(folder)) {
    const auto refuse = [&](const std::string& why) {
      return std::invalid_argument(
          fmt::format("--out names '{}', {}; choose a new folder", folder_.string(), why));
    };
    try {
      made_ = create_directories(folder_);
      const std::vector<fs::path> present = model_files_in(folder_);
      if (!present.empty() && !exists(folder_ / kMarkName)) {
        throw refuse(fmt::format("whose {} is not from an earlier export, and would be lost",
                                 present[0].filename().string()));
      }
      if (!saved_steps(folder_).empty() || exists(folder_ / "rank-00000.safetensors")) {
        throw refuse("which is a run's or a checkpoint's, and would be taken for the export");
      }
      remove_all(path());
      create_directory(path());
    } catch (const fs::filesystem_error& error) {
      throw refuse(
          fmt::format("which must be a folder that can be written ({})", error.code().message()));
    }
  }
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;

  ~Draft() {
    std::error_code ignored;
    remove_all(path(), ignored);
    if (made_) remove(folder_, ignored);  // only if empty
  }

  fs::path path() const { return folder_ / kDraftName; }

  // config.json goes first and comes last, so that a mix of two models can never be loaded.
  std::vector<std::string> publish() const {
    write_durably(folder_ / kMarkName, {});
    remove(folder_ / kFolderConfigName);
    for (const fs::path& old : model_files_in(folder_)) remove(old);
    std::vector<std::string> names;
    for (const fs::path& file : std::set<fs::path>(fs::recursive_directory_iterator(path()), {})) {
      if (is_directory(file)) continue;
      names.push_back(file.lexically_relative(path()));
      create_directories((folder_ / names.back()).parent_path());
      if (names.back() != kFolderConfigName) fs::rename(file, folder_ / names.back());
    }
    fs::rename(path() / kFolderConfigName, folder_ / kFolderConfigName);
    sync_folder(folder_);
    return names;
  }

 private:
  fs::path folder_;
  bool made_ = false;
};

std::vector<Shard> shards_of(const Model& model, const ExportFormat& format) {
  std::vector<Shard> shards;
  std::int64_t room = 0;
  for (const ParameterGroup& group : model.groups()) {
    for (const Parameter& parameter : group.parameters()) {
      const std::int64_t bytes = parameter.size() * size_of(format.dtype);
      if (bytes > room) {
        shards.emplace_back();
        room = format.shard_bytes;
      }
      shards.back().push_back(&parameter);
      room -= bytes;
    }
  }
  return shards;
}

template <typename T>
std::string_view bytes_of(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

// Returns the file's tensors.
std::vector<PlannedTensor> write_shard(const fs::path& path, const Shard& shard,
                                       const ModelConfig& config, const WeightSource& weights,
                                       DType dtype) {
  std::vector<PlannedTensor> tensors;
  for (const Parameter* parameter : shard) {
    for (const FolderTensor& part : folder_tensors(config, *parameter)) {
      tensors.push_back({part.name, part.shape});
    }
  }
  const Descriptor file(path, O_WRONLY | O_CREAT | O_TRUNC);
  file.write(safetensors_header(tensors, dtype));
  for (const Parameter* parameter : shard) {  // whose parts follow one another
    std::vector<float> values(parameter->size());
    weights.read(*parameter, values);
    if (folder_tensors(config, *parameter)[0].transposed) {
      const std::vector<float> ours = values;
      transpose(ours.data(), parameter->rows, parameter->cols, values.data());
    }
    std::vector<std::uint16_t> rounded(dtype == DType::bf16 ? values.size() : 0);
    std::transform(values.begin(), values.begin() + std::ssize(rounded), rounded.begin(), to_bf16);
    file.write(dtype == DType::bf16 ? bytes_of(rounded) : bytes_of(values));
  }
  file.sync();
  return tensors;
}

}  // namespace

std::vector<std::string> export_model(const Model& model, const WeightSource& weights,
                                      Companions companions, const ExportFormat& format,
                                      const fs::path& folder) {
  std::string& config = companions.at(kFolderConfigName);
  config = exported_config(config, model.config(), format.dtype);
  const Draft draft(folder);
  const std::vector<Shard> shards = shards_of(model, format);
  std::vector<std::string> weight_map;
  for (std::size_t index = 0; index < shards.size(); ++index) {
    const std::string name = shards.size() == 1 ? kFolderWeightsName
                                                : fmt::format("model-{:05}-of-{:05}.safetensors",
                                                              index + 1, shards.size());
    for (const PlannedTensor& tensor :
         write_shard(draft.path() / name, shards[index], model.config(), weights, format.dtype)) {
      weight_map.push_back(fmt::format(R"(  "{}": "{}")", tensor.name, name));
    }
  }
  if (shards.size() > 1) {
    companions[kFolderIndexName] =
        fmt::format("{{\"metadata\": {{\"total_size\": {}}}, \"weight_map\": {{\n{}\n}}}}\n",
                    model.parameter_count() * size_of(format.dtype), fmt::join(weight_map, ",\n"));
  }
  for (const auto& [name, contents] : companions) {
    create_directories((draft.path() / name).parent_path());
    write_durably(draft.path() / name, std::array<std::string_view, 1>{contents});
  }
  return draft.publish();
}

}  // namespace stagecraft
