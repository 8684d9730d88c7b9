#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

// Assets are the files that go with a model's weights: its configuration, tokenizer, licence and so
// on. They pass from the folder that a run starts from, through its checkpoints, to an export.
namespace stagecraft {

// Contents by the file's name in a checkpoint, which has no subfolders.
using Assets = std::map<std::string, std::string>;

// The path in a model's folder of the asset that a checkpoint stores under this name. The path
// never leaves that folder.
std::string asset_path(std::string_view name);

// Reads all files of a model's folder or checkpoint except the weights. The files of `tokenizer`
// replace the folder's own tokenizer. Either path may be empty. Throws std::invalid_argument for a
// file that cannot be read.
Assets read_assets(const std::string& folder, const std::string& tokenizer);

// Names the files of a model's folder that cannot be kept as assets, and says why.
std::vector<std::string> asset_notices(const std::string& folder);

}  // namespace stagecraft
