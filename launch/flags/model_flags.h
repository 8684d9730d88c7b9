#pragma once

#include <optional>
#include <string>
#include <vector>

#include "launch/flags/flags.h"
#include "runtime/description/model_choice.h"
#include "runtime/description/presets.h"

namespace stagecraft {

struct SavedRun;

// The flags that say what one microbatch goes through, for every subcommand that needs a model.
class ModelFlags {
 public:
  void declare(Flags& flags);
  // Throws std::invalid_argument.
  ModelChoice resolve() const;
  // For a resume, which needs no folder but the run's. `model_given` is false for an inherited
  // --model. Throws std::invalid_argument for a model that is not the run's.
  ModelChoice resolve(const SavedRun& run, bool model_given) const;
  bool chooses_bytes() const { return tokenizer_ == "bytes"; }
  bool given() const { return *this != ModelFlags(); }  // whether any of them was
  bool operator==(const ModelFlags&) const = default;

 private:
  void choose_tokenizer(ModelChoice& choice) const;
  ModelChoice from_folder(const std::string& path, const char* remedy) const;
  ModelChoice completed(ModelChoice choice) const;
  ModelChoice from_preset(const Preset& preset) const;
  void require_llama_for_its_flags(const ModelConfig& config) const;

  std::string model_;  // empty for the first preset
  std::optional<std::int64_t> layers_;
  std::optional<std::int64_t> hidden_;
  std::optional<std::int64_t> heads_;
  std::optional<std::int64_t> vocab_;
  std::optional<std::int64_t> mlp_width_;
  std::string family_;
  std::optional<std::int64_t> kv_heads_;
  std::optional<std::int64_t> head_size_;
  std::optional<double> rope_theta_;
  std::string head_;
  std::string tokenizer_;
  std::optional<std::int64_t> seq_;
  std::optional<std::int64_t> microbatch_size_;
};

}  // namespace stagecraft
