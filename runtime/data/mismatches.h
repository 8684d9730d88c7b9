#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/data/corpus.h"

namespace stagecraft {

// Throws std::invalid_argument unless all of a run's data is in one tokenizer's ids, as far as the
// files tell, and no file is both trained and validated on. `tokenizer` is the run's, or empty.
// `bytes_are_tokens` says that the user chose bytes, and did not merely give no tokenizer.
// Returns notices of what is in doubt.
std::vector<std::string> check_data_matches(const Corpus& data,
                                            const std::optional<Corpus>& validation,
                                            const std::string& tokenizer, bool bytes_are_tokens);

}  // namespace stagecraft
