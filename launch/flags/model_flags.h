#pragma once

#include "launch/flags/flags.h"
#include "runtime/description/model_choice.h"
#include "runtime/description/presets.h"

namespace stagecraft {

// The flags that choose a model and the shape of a microbatch, for every command that builds one.
class ModelFlags {
 public:
  void declare(Flags& flags);
  ModelChoice resolve() const { return choose_model(options_); }
  ModelChoice resolve(const SavedRun& run, bool model_given) const {
    return choose_resumed_model(options_, run, model_given);
  }
  bool chooses_bytes() const { return options_.tokenizer == "bytes"; }
  bool given() const { return options_ != ModelOptions(); }  // whether any of the flags was given

 private:
  ModelOptions options_;
};

}  // namespace stagecraft
