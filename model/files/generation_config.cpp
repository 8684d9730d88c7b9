#include <fmt/core.h>

#include <filesystem>

#include "model/files/hugging_face.h"
#include "model/files/json_file.h"

namespace stagecraft {

GenerationConfig read_generation_config(const std::string& folder) {
  using Json = nlohmann::json;
  GenerationConfig result;
  for (const char* name : {kGenerationConfigName, kFolderConfigName}) {
    const std::filesystem::path path = std::filesystem::path(folder) / name;
    if (!result.end_tokens.empty() || !exists(path)) continue;
    Json config = read_json_object(path);
    for (const Json& token : config["eos_token_id"]) {  // one, or a list
      if (token.is_number_unsigned()) result.end_tokens.push_back(token.get<std::int32_t>());
    }
    if (path.filename() != kGenerationConfigName) continue;
    for (const char* key :
         {"do_sample", "temperature", "top_k", "top_p", "min_p", "typical_p", "num_beams",
          "repetition_penalty", "no_repeat_ngram_size", "min_length", "min_new_tokens",
          "bad_words_ids", "suppress_tokens", "begin_suppress_tokens", "sequence_bias",
          "forced_bos_token_id", "forced_eos_token_id", "stop_strings"}) {
      if (!config[key].is_null())
        result.sampling.push_back(fmt::format("{} {:.20}", key, config[key].dump(-1, ' ', true)));
    }
  }
  return result;
}

}  // namespace stagecraft
