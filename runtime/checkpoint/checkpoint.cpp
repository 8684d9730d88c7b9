#include "runtime/checkpoint/checkpoint.h"

#include <fmt/core.h>

#include <cstring>

namespace stagecraft {
namespace {

constexpr std::int64_t kFloat = sizeof(float);

MappedFile map_or_blame(const std::filesystem::path& path) {
  std::error_code error;
  if (!exists(path, error) && !error)
    throw DamagedCheckpoint(fmt::format("'{}' is missing", path.string()));
  return MappedFile(path.string());
}

}  // namespace

Checkpoint::Checkpoint(std::filesystem::path folder) : folder_(std::move(folder)) {
  const MappedFile text = map_or_blame(folder_ / kManifestName);
  manifest_ = parse_manifest(text.bytes(), text.path());
  for (const ShardFile& file : manifest_.files) {
    for (const Piece& piece : file.pieces) sources_[piece.tensor][piece.first] = {&file, &piece};
  }
}

const Checkpoint::OpenFile& Checkpoint::open(const ShardFile& file) const {
  if (const auto found = open_files_.find(file.name); found != open_files_.end())
    return found->second;
  MappedFile mapping = map_or_blame(folder_ / std::filesystem::path(file.name).filename());
  if (mapping.size() != file.bytes) {
    throw DamagedCheckpoint(
        fmt::format("'{}' has {} bytes instead of {}", mapping.path(), mapping.size(), file.bytes));
  }
  std::int64_t header_bytes = file.bytes;
  for (const Piece& piece : file.pieces) header_bytes -= piece.count * kFloat;
  if (checksum_of(mapping.bytes().substr(0, header_bytes)) != file.header_checksum) {
    throw DamagedCheckpoint(
        fmt::format("the header of '{}' does not match its checksum", mapping.path()));
  }
  std::map<std::string, StoredTensor> tensors = read_safetensors(mapping);
  return open_files_.emplace(file.name, OpenFile{std::move(mapping), std::move(tensors)})
      .first->second;
}

void Checkpoint::visit(const std::string& tensor, std::int64_t first, std::int64_t count,
                       const Visitor& visitor) const {
  std::int64_t next = first;
  const std::int64_t end = first + count;
  if (const auto listed = sources_.find(tensor); listed != sources_.end()) {
    for (const auto& [start, source] : listed->second) {
      const std::int64_t stop = std::min(end, start + source.piece->count);
      if (start > next || stop <= next) continue;
      const std::map<std::string, StoredTensor>& stored = open(*source.file).tensors;
      const auto found = stored.find(tensor);
      if (found == stored.end() || std::ssize(found->second.bytes) != source.piece->count * kFloat)
        break;
      visitor(source, found->second.bytes, next - start, stop - start);
      next = stop;
    }
  }
  if (next < end) {
    throw DamagedCheckpoint(
        fmt::format("'{}' lacks element {} of {}", folder_.string(), next, tensor));
  }
}

void Checkpoint::verify_assets() const {
  for (const auto& [name, checksum] : manifest_.assets) {
    const MappedFile file = map_or_blame(folder_ / std::filesystem::path(name).filename());
    if (checksum_of(file.bytes()) == checksum) continue;
    throw DamagedCheckpoint(fmt::format("'{}' does not match its checksum", file.path()));
  }
}

std::int64_t Checkpoint::verify(const std::string& tensor, std::int64_t from,
                                std::int64_t count) const {
  std::int64_t checked = 0;
  const Visitor check = [&](const Source& source, std::string_view bytes, std::int64_t first,
                            std::int64_t end) {
    const std::vector<std::string>& checksums = source.piece->checksums;
    for (std::int64_t chunk = first / kChecksumElements; chunk * kChecksumElements < end; ++chunk) {
      const std::string_view part =
          bytes.substr(chunk * kChecksumElements * kFloat, kChecksumElements * kFloat);
      checked += std::ssize(part);
      if (chunk < std::ssize(checksums) && checksum_of(part) == checksums[chunk]) continue;
      throw DamagedCheckpoint(fmt::format("{} in '{}' does not match its checksum",
                                          source.piece->tensor,
                                          (folder_ / source.file->name).string()));
    }
  };
  visit(tensor, from, count, check);
  return checked;
}

std::int64_t Checkpoint::verify(const Parameter& parameter) const {
  return verify(parameter.name, 0, parameter.size());
}

std::int64_t Checkpoint::verify(const Model& model, const Plan& plan, int rank) const {
  std::int64_t checked = 0;
  for (std::size_t group = 0; group < plan.sharing.size(); ++group) {
    if (plan.sharing[group].shard_of(rank) == nullptr) continue;
    for (const Parameter& parameter : model.buckets()[group].parameters()) {
      checked += verify(parameter);
    }
  }
  for (const ShardPiece& piece : shard_pieces(model, plan, rank)) {
    for (const char* suffix : std::span(kStateSuffixes).subspan(1)) {
      checked += verify(piece.parameter.name + suffix, piece.first, piece.count);
    }
  }
  return checked;
}

void Checkpoint::read(const Parameter& parameter, std::span<float> values) const {
  visit(parameter.name, 0, parameter.size(),
        [&](const Source& source, std::string_view bytes, std::int64_t first, std::int64_t end) {
          std::memcpy(&values[source.piece->first + first], bytes.data() + first * kFloat,
                      (end - first) * kFloat);
        });
}

void Checkpoint::restore_moments(const Model& model, const Plan& plan, int rank,
                                 const ParameterStore& store, Stream& stream) const {
  for (const ShardPiece& piece : shard_pieces(model, plan, rank)) {
    for (std::size_t state = 1; state < kStateSuffixes.size(); ++state) {
      auto* to = piece.in(store)[state].as<float>();
      visit(piece.parameter.name + kStateSuffixes[state], piece.first, piece.count,
            [&](const Source& /*source*/, std::string_view bytes, std::int64_t first,
                std::int64_t end) {
              stream.copy(to, bytes.data() + first * kFloat, (end - first) * kFloat,
                          Copy::host_to_device);
              to += end - first;
            });
    }
  }
  stream.synchronize();
}

}  // namespace stagecraft
