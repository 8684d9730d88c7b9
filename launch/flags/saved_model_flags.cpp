#include "launch/flags/saved_model_flags.h"

namespace stagecraft {

void SavedModelFlags::declare(Flags& flags) {
  flags.section("Model");
  flags.add("--checkpoint", &checkpoint_,
            "a run's --out folder, whose newest checkpoint is used, or one step's folder");
  flags.add("--model", &model_, "a Hugging Face folder, in place of --checkpoint");
  flags.add("--tokenizer", &tokenizer_,
            "a folder or tokenizer.json, or `bytes`; by default the model's own");
}

}  // namespace stagecraft
