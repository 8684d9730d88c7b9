#pragma once

#include <string>

#include "launch/flags/flags.h"
#include "runtime/description/model_choice.h"

namespace stagecraft {

// The flags that name a model on disk, for the subcommands that use one as it is.
class SavedModelFlags {
 public:
  void declare(Flags& flags);
  SavedChoice resolve() const { return choose_saved_model(checkpoint_, model_, tokenizer_); }

 private:
  std::string checkpoint_;
  std::string model_;
  std::string tokenizer_;
};

}  // namespace stagecraft
