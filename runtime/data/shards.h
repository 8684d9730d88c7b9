#pragma once

#include <cstddef>
#include <string>
#include <vector>

// The numbered files that `tokenize` writes in place of one.
namespace stagecraft {

// web.bin gives web_000000.bin, web_000001.bin and so on.
std::string shard_path(const std::string& path, std::size_t index);

// Throws std::invalid_argument if the paths mix the files of two `tokenize` runs with the same
// --out.
void refuse_stale_shards(const std::vector<std::string>& paths);

}  // namespace stagecraft
