#include "launch/flags/saved_model_flags.h"

#include <fmt/core.h>

#include <stdexcept>

#include "model/tokenizer/tokenizer.h"
#include "runtime/data/mismatches.h"

namespace stagecraft {

void SavedModelFlags::declare(Flags& flags) {
  flags.section("Model");
  flags.add("--checkpoint", &checkpoint_,
            "a run's --out, for its newest step, or one step's folder");
  flags.add("--model", &model_, "or a Hugging Face folder");
  flags.add("--tokenizer", &tokenizer_,
            "a folder or tokenizer.json, or `bytes`; by default the model's own");
}

SavedChoice SavedModelFlags::resolve() const {
  if (checkpoint_.empty() == model_.empty()) {
    throw std::invalid_argument(
        fmt::format("{} named, and one is needed; give either --checkpoint DIR or --model FOLDER",
                    model_.empty() ? "no model is" : "two models are"));
  }
  SavedChoice choice{find_saved_model(checkpoint_ + model_)};
  validate(choice.config, {.seq = choice.usual_seq});
  if (tokenizer_ == "bytes") {
    choice.byte_tokens = true;
  } else if (!tokenizer_files(tokenizer_.empty() ? choice.folder : tokenizer_).empty()) {
    choice.tokenizer = tokenizer_.empty() ? choice.folder : tokenizer_;
    if (!tokenizer_.empty()) check_tokenizer_matches(tokenizer_, choice.folder);
  } else if (!tokenizer_.empty()) {
    throw std::invalid_argument(fmt::format(
        "--tokenizer is '{}', but there is none there; name a tokenizer.json, or a folder that has "
        "one or vocab.json and merges.txt",
        tokenizer_));
  }
  return choice;
}

}  // namespace stagecraft
