#pragma once

#include <string>

#include "launch/flags/flags.h"
#include "runtime/checkpoint/saved_model.h"

namespace stagecraft {

struct SavedChoice : SavedModel {
  std::string tokenizer;  // its path; empty if there is none
};

// The flags that name a model on disk, for the subcommands that use one as it is.
class SavedModelFlags {
 public:
  void declare(Flags& flags);
  // Throws std::invalid_argument.
  SavedChoice resolve() const;

 private:
  std::string checkpoint_;
  std::string model_;
  std::string tokenizer_;
};

}  // namespace stagecraft
