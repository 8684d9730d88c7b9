#pragma once

#include <string>
#include <vector>

#include "runtime/output/file_kind.h"

// What a command may write; see "Outputs" in docs/formats.md.
namespace stagecraft {

struct Input {
  std::string flag;
  std::string path;      // a file or a model's folder
  bool in_list = false;  // the flag takes a list, so the path may be a pattern or a Megatron prefix
};

struct Output {
  std::string flag;
  std::string path;
  FileKind kind;
};

// Throws std::invalid_argument if an output cannot be written, is an input or another output, lies
// in a checkpoint, or would replace a file of another kind. It changes nothing on the disk. An
// input that does not exist, such as a preset's name, is passed over.
void check_outputs(const std::vector<Output>& outputs, const std::vector<Input>& inputs);

}  // namespace stagecraft
