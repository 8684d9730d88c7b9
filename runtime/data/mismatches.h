#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/data/corpus.h"

namespace stagecraft {

// This file lies beside a model's weights, and says which tokenizer wrote its training data.
inline constexpr const char* kTokenizerRecordName = ".stagecraft-tokenizer";

// All that is known of what a model's ids mean.
struct ModelTokens {
  std::string tokenizer;   // its path, or empty
  bool are_bytes = false;  // the user chose bytes, or the model was trained on them
  std::string folder;      // the model's, or empty
};

// Throws std::invalid_argument unless all of a run's data is in the model's ids, as far as the
// files tell, and no file is both trained and validated on. Returns notices of what is in doubt.
std::vector<std::string> check_data_matches(const Corpus& data,
                                            const std::optional<Corpus>& validation,
                                            const ModelTokens& model);

// Throws std::invalid_argument if the record in a model's folder names another tokenizer.
void check_tokenizer_matches(const std::string& tokenizer, const std::string& folder);

// What the record holds after training on this data, or empty if no file is stamped.
std::string tokenizer_record(const Corpus& data);

}  // namespace stagecraft
