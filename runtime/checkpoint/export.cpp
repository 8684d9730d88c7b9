#include "runtime/checkpoint/export.h"

#include <fcntl.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "model/files/hugging_face.h"
#include "model/files/safetensors.h"
#include "runtime/checkpoint/durable_file.h"

namespace stagecraft {
namespace {

namespace fs = std::filesystem;

using Shard = std::vector<const Parameter*>;

std::vector<Shard> shards_of(const Model& model, const ExportFormat& format) {
  std::vector<Shard> shards;
  std::int64_t room = 0;
  for (const Bucket& bucket : model.buckets()) {
    for (const Parameter& parameter : bucket.parameters()) {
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

// The shards' names in order, and then the index's if there is one.
std::vector<std::string> weight_files(std::size_t shards) {
  if (shards == 1) return {kFolderWeightsName};
  std::vector<std::string> names;
  for (std::size_t number = 1; number <= shards; ++number)
    names.push_back(fmt::format("model-{:05}-of-{:05}.safetensors", number, shards));
  names.emplace_back(kFolderIndexName);
  return names;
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
  for (const Parameter* parameter : shard) {
    std::vector<float> values(parameter->size());
    weights.read(*parameter, values);
    for (const FolderTensor& part : folder_tensors(config, *parameter)) {
      if (part.transposed) transpose(&values[part.first], part.shape[1], part.shape[0]);
    }
    std::vector<std::uint16_t> rounded(dtype == DType::bf16 ? values.size() : 0);
    std::transform(values.begin(), values.begin() + std::ssize(rounded), rounded.begin(), to_bf16);
    file.write(dtype == DType::bf16 ? bytes_of(rounded) : bytes_of(values));
  }
  file.sync();
  return tensors;
}

}  // namespace

ExportedFiles export_model(const Model& model, const WeightSource& weights, Assets assets,
                           const ExportFormat& format, const fs::path& folder) {
  std::string& config = assets.at(kFolderConfigName);
  config = exported_config(config, model.config(), format.dtype);
  const std::vector<Shard> shards = shards_of(model, format);
  const std::vector<std::string> names = weight_files(shards.size());
  const ExportFolder target(folder, assets, names);
  std::vector<std::string> weight_map;
  for (std::size_t index = 0; index < shards.size(); ++index) {
    const std::string& name = names[index];
    for (const PlannedTensor& tensor :
         write_shard(target.draft() / name, shards[index], model.config(), weights, format.dtype)) {
      weight_map.push_back(fmt::format(R"(  "{}": "{}")", tensor.name, name));
    }
  }
  if (shards.size() > 1) {
    assets[kFolderIndexName] =
        fmt::format("{{\"metadata\": {{\"total_size\": {}}}, \"weight_map\": {{\n{}\n}}}}\n",
                    model.parameter_count() * size_of(format.dtype), fmt::join(weight_map, ",\n"));
  }
  for (const auto& [name, contents] : assets) {
    create_directories((target.draft() / name).parent_path());
    write_durably(target.draft() / name, {contents});
  }
  return target.publish();
}

}  // namespace stagecraft
