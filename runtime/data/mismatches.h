#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/data/corpus.h"

namespace stagecraft {

// Beside a model's weights: which tokenizer wrote its token files. It counts if the model has none.
inline constexpr const char* kTokenizerRecordName = ".stagecraft-tokenizer";

// All that is known of what a model's ids mean.
struct ModelTokens {
  std::string tokenizer;   // its path, or empty
  bool are_bytes = false;  // the user chose bytes, and did not merely give no tokenizer
  std::string folder;      // the model's, or empty
};

// Throws std::invalid_argument unless all of a run's data is in the model's ids, as far as the
// files tell, and no file is both trained and validated on. Returns notices of what is in doubt.
std::vector<std::string> check_data_matches(const Corpus& data,
                                            const std::optional<Corpus>& validation,
                                            const ModelTokens& model);

// The contents of that record after training on this data, or empty if no file is stamped.
std::string tokenizer_record(const Corpus& data);

}  // namespace stagecraft
