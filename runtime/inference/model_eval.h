#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/checkpoint/saved_model.h"
#include "runtime/data/loader.h"
#include "runtime/faults/watchdog.h"
#include "runtime/inference/scorer.h"
#include "runtime/planning/layout.h"

namespace stagecraft {

struct EvalRequest {
  std::vector<std::string> data;
  TextOptions text;
  std::string token_type;  // of token files that have no header, or empty
  std::optional<std::int64_t> seq;
  std::optional<std::int64_t> most_batches;
  std::optional<std::int64_t> microbatch_size;
  LayoutRequest layout;
};

struct EvalResult {
  double loss = 0;
  std::int64_t tokens = 0;
  double tokens_per_second = 0;
  std::vector<std::int64_t> peak_bytes;  // of each rank
};

// Measures a saved model's loss on some data, with the batch that training would choose. All ranks
// make the same calls. Bad input throws AgreedFailure.
class ModelEval {
 public:
  // The group, the watchdog and `compute` must outlive this object.
  ModelEval(ProcessGroup& group, Watchdog& watchdog, const Compute& compute,
            const SavedModel& saved, EvalRequest request);

  const Model& model() const { return *model_; }
  const Loader& loader() const { return *loader_; }
  const Scorer& scorer() const { return *scorer_; }
  const std::vector<std::string>& notices() const { return notices_; }

  // `after_batch` gets the count of batches that are done.
  EvalResult run(const std::function<void(std::int64_t)>& after_batch);

 private:
  void open_inputs(const Compute& compute, const SavedModel& saved, EvalRequest& request);

  ProcessGroup& group_;
  Watchdog& watchdog_;
  std::vector<std::string> notices_;
  std::optional<Model> model_;
  std::unique_ptr<WeightSource> weights_;
  std::optional<Loader> loader_;
  std::optional<Scorer> scorer_;
};

}  // namespace stagecraft
