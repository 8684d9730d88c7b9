#pragma once

#include <filesystem>
#include <vector>

#include "runtime/checkpoint/manifest.h"
#include "runtime/checkpoint/shard_pieces.h"

namespace stagecraft {

// A copy in host memory of a rank's shards, from which its file is written while training goes on.
class Snapshot {
 public:
  Snapshot(Device& device, const Model& model, const Plan& plan, int rank);

  // Blocks until the copy is made.
  void take(const ParameterStore& store, Stream& stream);
  // Writes it into the folder as a safetensors file. May run on any thread.
  ShardFile write(const std::filesystem::path& folder) const;

 private:
  std::string file_name_;
  std::vector<ShardPiece> pieces_;
  std::int64_t bytes_ = 0;
  Buffer data_;  // each piece's weights and moments, as they lie in the file
};

}  // namespace stagecraft
